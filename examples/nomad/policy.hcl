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

# Narrow this to the namespaces that use GPUs if you like. The grant of a task in any other is held
# until Nomad reuses its shares. Add "alloc-lifecycle" for rescheduleAfter, and to have tasks
# replaced that lose their GPU when Nomad restarts.
namespace "*" {
  capabilities = ["read-job"]
}
