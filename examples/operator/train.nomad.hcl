# Runs a gang: either all of its members start, or none does. Each member gets its own node, under one
# top-of-rack (ToR) switch if any has enough free nodes. See docs/tasks/gangs.md.
#
#   NOMAD_ADDR=http://127.0.0.1:4649 nomad job run train.nomad.hcl
#   nomad alloc logs -job train

variable "members" {
  type    = number
  default = 2
}

variable "script" {
  type    = string
  default = "echo rank $RANK of $WORLD_SIZE meets at $MASTER_ADDR"
}

job "train" {
  type = "batch"

  group "workers" {
    count = var.members

    meta {
      prorata_tor_affinity = "normal-schema"
    }

    task "main" {
      driver = "raw_exec"

      # For PyTorch: torchrun --nnodes $WORLD_SIZE --node-rank $RANK --master-addr $MASTER_ADDR train.py
      config {
        command = "/bin/sh"
        args    = ["-c", var.script]
      }

      resources {
        device "nvidia/share" {
          count = 100
        }
      }
    }
  }
}
