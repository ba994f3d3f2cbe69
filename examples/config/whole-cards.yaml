# Offers every card whole, as nomad-device-nvidia does, so that job files which ask for
# device "nvidia/gpu" run unchanged. To share some cards, put a rule for those above this one.
deviceSharing:
  - layout: whole
