defaults: [dnc, _self_]

deallocation: true
