# All that the operator's own token needs.
#
#   nomad acl policy apply prorata-operator policy.hcl
#   nomad acl token create -name prorata-operator -policy prorata-operator
#
# operator.nomad.hcl binds it to a job's workload identity instead.

node {
  policy = "read"
}

# Nomad streams the events of all namespaces only to a token that may read them all. The other two
# capabilities release a gang, and stop the members of one that has started in part.
namespace "*" {
  capabilities = ["list-jobs", "read-job", "submit-job", "alloc-lifecycle"]

  variables {
    # The ranks of a gang that has had a member replaced.
    path "nomad/jobs/*" {
      capabilities = ["read", "write"]
    }

    # The leader's lock and the ToRs' states, which are in the operator's --namespace only.
    path "prorata/*" {
      capabilities = ["read", "write", "destroy"]
    }
  }
}

# To release a gang is to submit it again, so add the rights to any volumes that gangs mount:
#
#   host_volume "datasets" { policy = "read" }
