name: Mean
base:
  function: guesses.estimate
  task: {metric: error}
switches:
  M: {args.mirrored: true}
seeds: 3
