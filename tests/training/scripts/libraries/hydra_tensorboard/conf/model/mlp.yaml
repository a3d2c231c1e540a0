width: 16
norm: false
