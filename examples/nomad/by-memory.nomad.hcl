# Asks for 12 GiB on any GPU that has at least 100 TFLOPS. The hosts must use
# ../config/mixed-fleet.yaml, which makes one share 1 GiB. See docs/tasks/size-in-gib.md.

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

        # Keeps the job off any host whose shares have another size.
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

        # Prefers smaller GPUs, to leave the largest for the jobs that need them.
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
