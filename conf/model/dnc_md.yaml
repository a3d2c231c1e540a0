defaults: [dnc, _self_]

masking: true
deallocation: true
