# Half of each GPU is a swap region, offered twice over: 50 shares stay nvidia/share, and the other 50 become
# 100 of nvidia/swap. See docs/tasks/swap.md.
deviceSharing:
  - sharesPerGpu: 100
    swap: {shares: 50, factor: 2}

# Host RAM must be able to hold all the swappable shares: here one GPU's memory for each GPU, such as two of 48 GiB.
# Add as much to the reserved memory of Nomad's client.
swapMemory: 96GiB
