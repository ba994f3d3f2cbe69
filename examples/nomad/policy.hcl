# All that the hypervisor needs in order to follow its node's allocations.
#
#   nomad acl policy apply prorata policy.hcl
#   nomad acl token create -name prorata -policy prorata

# To ask the local agent for its node id. Not needed if the hypervisor's config has nomad.nodeID.
agent {
  policy = "read"
}

node {
  policy = "read"
}

# This must cover every namespace that runs GPU jobs. A task in any other starts without its
# volume_mount blocks, and its grant is held until Nomad reuses its shares. Add "alloc-lifecycle"
# for rescheduleAfter, and to have tasks replaced that lose their GPU when Nomad restarts.
namespace "*" {
  capabilities = ["read-job"]
}
