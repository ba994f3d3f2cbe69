# Runs nvidia-smi on a quarter of a GPU: 25 of its 100 shares. See docs/tasks/write-a-job.md.
#
#   nomad job run quarter.nomad.hcl
#   nomad alloc logs -job quarter

variable "command" {
  type    = list(string)
  default = ["/usr/bin/nvidia-smi"]
}

job "quarter" {
  type = "batch"

  task "main" {
    driver = "exec"

    config {
      command = var.command[0]
      args    = slice(var.command, 1, length(var.command))
    }

    resources {
      device "nvidia/share" {
        count = 25
      }
    }
  }
}
