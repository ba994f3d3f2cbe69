# The config file of prorata's hypervisor, the node agent. Every key is optional: by default, each
# device is divided into 100 shares. See /usr/share/doc/prorata/docs/reference/configuration.md.
# After a change, run: systemctl reload prorata && prorata doctor

# Access to Nomad's API, so that a finished task's shares are freed within seconds.
# tokenFile is needed only with ACLs. A relative path is relative to this file's directory.
#nomad:
#  address: http://127.0.0.1:4646
#  tokenFile: nomad-token

# Share only some GPUs, and leave the others to nomad-device-nvidia. "prorata discover" lists the UUIDs.
#deviceSharing:
#  - uuid: [GPU-00000000-0000-0000-0000-000000000000]
#    sharesPerGpu: 100
