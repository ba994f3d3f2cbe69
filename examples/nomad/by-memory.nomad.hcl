# 12 GiB of a fast enough GPU, in a fleet whose hosts use ../config/mixed-fleet.yaml.

variable "command" {
  type    = list(string)
  default = ["nvidia-smi"]
}

job "by-memory" {
  type = "batch"

  task "main" {
    driver = "raw_exec"

    config {
      command = var.command[0]
      args    = slice(var.command, 1, length(var.command))
    }

    resources {
      device "nvidia/share" {
        count = 12

        # Keeps the job off any host that cuts its cards another way.
        constraint {
          attribute = "${device.attr.share_memory}"
          value     = "1 GiB"
        }

        constraint {
          attribute = "${device.attr.tflops}"
          operator  = ">="
          value     = "100"
        }

        constraint {
          attribute = "${device.attr.driver_version}"
          operator  = "version"
          value     = ">= 535"
        }

        # Leaves the largest cards to the jobs that need them.
        affinity {
          attribute = "${device.attr.memory}"
          operator  = "<="
          value     = "48 GiB"
          weight    = 100
        }
      }
    }
  }
}
