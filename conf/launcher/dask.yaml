# Other machines, with no shared disk. `workers=` and `devices=` hold for each of them.
hosts: [] # reached by ssh, such as [box1, me@box2]
address: null # in place of hosts, a Dask scheduler that runs already: tls://scheduler:8786
python: null # on the hosts; by default the same path as here, or else python3
setup: [] # shell lines to run first on the hosts, such as "module load cuda"
ssh_config: null # a file to use in place of ~/.ssh/config
folder: ~/ablate-work # on each machine, for the code and the runs under way
may_differ: [] # libraries whose versions need not match, and "hardware" to let a seed mix kinds
