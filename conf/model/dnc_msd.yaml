defaults: [dnc, _self_]

masking: true
sharpness: true
deallocation: true
