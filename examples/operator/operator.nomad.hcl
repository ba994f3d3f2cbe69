# Runs the operator as a Nomad job. It needs no ACL token, because policy.hcl is bound to its workload
# identity. See docs/tasks/operator.md.
#
#   nomad namespace apply prorata
#   nomad acl policy apply -namespace prorata -job prorata-operator prorata-operator-job policy.hcl
#   nomad job run operator.nomad.hcl
#
# Anyone who can submit this job, or exec into it, gets the policy's permissions in every namespace. That is why it
# has a namespace of its own. Do not give any team access to that namespace.

variable "count" {
  description = "How many operators to run, each on a different node. One is elected the leader."
  type        = number
  default     = 1
}

variable "port" {
  description = "The port on which the operator proxies Nomad's API."
  type        = number
  default     = 4649
}

variable "token_ttl" {
  description = "How long each token is valid. Nomad renews it after half of that time."
  type        = string
  default     = "1h"
}

job "prorata-operator" {
  namespace = "prorata"
  priority  = 90

  constraint {
    distinct_hosts = true
  }

  group "operator" {
    count = var.count

    network {
      port "api" {
        static = var.port
      }

      port "probes" {}
    }

    service {
      name     = "prorata-operator"
      provider = "nomad"
      port     = "api"

      check {
        type     = "http"
        port     = "probes"
        path     = "/readyz"
        interval = "5s"
        timeout  = "2s"
      }
    }

    task "operator" {
      # The default chroot includes /usr, so the task can run the node's installed prorata.
      driver = "exec"

      config {
        command = "/usr/bin/prorata"
        args = [
          "operator",
          "--leader-elect",
          "--namespace=${NOMAD_NAMESPACE}",
          "--token-file=${NOMAD_SECRETS_DIR}/nomad_operator.jwt",

          # The Task API needs no certificates and has no connection limit. It rejects every request that has no
          # token, so Nomad's web UI does not load through the operator. If you need the UI, give the agent's HTTP
          # address here and remove --max-nomad-connections.
          "--nomad-address=unix://${NOMAD_SECRETS_DIR}/api.sock",
          "--max-nomad-connections=0",

          # Callers send their tokens here. Add --tls-cert and --tls-key unless the network is trusted, and
          # --tls-client-ca if Nomad requires client certificates: the Task API does not check them.
          "--bind-address=${NOMAD_ADDR_api}",
          "--health-probe-bind-address=${NOMAD_ADDR_probes}",
        ]
      }

      # The operator reads the file again whenever it changes.
      identity {
        name        = "operator"
        aud         = ["nomadproject.io"]
        file        = true
        ttl         = var.token_ttl
        change_mode = "noop"
      }

      resources {
        cpu    = 500
        memory = 512
      }
    }
  }
}
