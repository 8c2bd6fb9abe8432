# The hardware, and the length of a run. Add any other argument of Lightning's Trainer with a +, as in
# +trainer.profiler=simple.
accelerator: auto              # cpu, cuda, or auto: cuda if there is a GPU
devices: 1                     # on each node. Under torchrun or srun, this and num_nodes come from the launcher
num_nodes: 1
precision: auto                # 32, bf16, 16, or auto: bf16 if the hardware has it, else 32
max_epochs: 1                  # the length of the run. An epoch has a draw for every training image.
                               # auto: the steps grow with the fourth root of the number of images
longest_schedule: null         # the most steps that max_epochs may come to. It shortens runs on large data sets
max_steps: null                # an exact number of steps, in place of those two. All schedules scale with it
max_minutes: null              # shorten the schedule if the whole run, with its test and report, would take longer
validations: 20                # how often to validate during the run, at even intervals but at most once an epoch
accumulate_grad_batches: auto  # split a device's share of the batch into this many passes. More passes need less memory
freeze_batch_norm: false       # do not update batch norm's statistics, so a step is the same on any number of devices
sync_batchnorm: null           # share batch norm's statistics between GPUs. Default: only if a pass has under 8 images
compile: false                 # run the backbone through torch.compile for training
gradient_clip_val: null        # clip the norm of the gradients to this
deterministic: false           # make PyTorch use deterministic algorithms only
