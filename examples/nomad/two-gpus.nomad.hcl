# Runs one task on 60% of each of two GPUs. Each device block is placed on a single GPU, and two blocks
# of more than 50 shares cannot fit on the same one. The task sees its GPUs as 0 and 1.

variable "command" {
  type    = list(string)
  default = ["/usr/bin/nvidia-smi"]
}

job "two-gpus" {
  type = "batch"

  task "main" {
    driver = "exec"

    config {
      command = var.command[0]
      args    = slice(var.command, 1, length(var.command))
    }

    resources {
      device "nvidia/share" {
        count = 60
      }

      device "nvidia/share" {
        count = 60
      }
    }
  }
}
