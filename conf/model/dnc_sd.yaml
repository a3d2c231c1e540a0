defaults: [dnc, _self_]

sharpness: true
deallocation: true
