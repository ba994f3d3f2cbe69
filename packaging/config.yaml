# The settings of prorata's hypervisor. None is needed: by default every device has 100 shares.
# /usr/share/doc/prorata/docs/reference/configuration.md describes them all.
# After a change: systemctl reload prorata && prorata doctor

# With Nomad's address, a finished task's grant is freed within seconds.
#nomad:
#  address: http://127.0.0.1:4646
#  tokenFile: nomad-token

# Share some cards only, and leave the others to nomad-device-nvidia.
#deviceSharing:
#  - uuid: [GPU-00000000-0000-0000-0000-000000000000]
#    sharesPerGpu: 100
