# Nomad sees one group for each model, and the hypervisor picks the cards.
deviceSharing:
  - sharesPerGpu: 100
    layout: pooled
