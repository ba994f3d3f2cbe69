# The operator as a Nomad job. It has no ACL token: policy.hcl is bound to its workload identity.
#
#   nomad namespace apply prorata
#   nomad acl policy apply -namespace prorata -job prorata-operator prorata-operator-job policy.hcl
#   nomad job run operator.nomad.hcl
#
# Whoever may submit this job, or exec into it, gets the policy's rights in every namespace. That is why it has a
# namespace of its own: give no team access to it.

variable "count" {
  description = "How many operators to run, each on a node of its own. One of them leads."
  type        = number
  default     = 1
}

variable "port" {
  description = "Where callers reach Nomad's API through the operator."
  type        = number
  default     = 4649
}

variable "token_ttl" {
  description = "How long each token is valid. Nomad renews it halfway."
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
      # The default chroot has /usr, and so the node's installed prorata.
      driver = "exec"

      config {
        command = "/usr/bin/prorata"
        args = [
          "operator",
          "--leader-elect",
          "--namespace=${NOMAD_NAMESPACE}",
          "--token-file=${NOMAD_SECRETS_DIR}/nomad_operator.jwt",

          # The Task API needs no certificates and has no connection limit. It refuses every request that has no
          # token, so Nomad's web UI does not load through the operator. For that, give the agent's HTTP address
          # here and remove the second line.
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
