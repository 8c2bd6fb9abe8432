# Other arguments of Lightning's Trainer can be added: +trainer.profiler=simple
accelerator: auto              # cuda if there is a GPU, else cpu
devices: 1                     # on each node. Under torchrun or srun, this and num_nodes are taken from there
num_nodes: 1
precision: auto                # bf16 where the hardware has it, else 32
max_epochs: 1                  # an epoch sees every image
longest_schedule: null         # in steps: max_epochs is cut to this on a large data set
max_steps: null                # replaces both. Every schedule scales with the length of the run
validations: 20                # in a run, evenly spread, and at most one an epoch
accumulate_grad_batches: auto  # passes that make up data.batch_size on a device
freeze_batch_norm: false       # keep its statistics, so that a step is the same on any number of devices
sync_batchnorm: null           # share batch norm's statistics between GPUs. Default: if a pass has under 8 images
compile: false                 # torch.compile the backbone for training
gradient_clip_val: null
deterministic: false
