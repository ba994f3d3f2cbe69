# Runs a task on a vNPU of template vir02 on an Ascend 310P3. `prorata discover` lists the valid counts
# for each model. See docs/tasks/ascend.md.
#
#   nomad job run vnpu.nomad.hcl
#   nomad alloc logs -job vnpu

job "vnpu" {
  type = "batch"

  task "main" {
    driver = "exec"

    config {
      command = "/bin/sh"
      args    = ["-c", "/usr/local/bin/npu-smi info"]
    }

    resources {
      device "huawei/share" {
        count = 2

        # The same count gives a different vNPU on each model, so name the model.
        constraint {
          attribute = "${device.attr.type}"
          value     = "Ascend310P"
        }
      }
    }
  }
}
