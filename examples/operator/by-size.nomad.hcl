# At least 16 GiB and 100 TFLOPS of one card, however many shares that is.
#
#   NOMAD_ADDR=http://127.0.0.1:4649 nomad job run by-size.nomad.hcl
#   prorata job run by-size.nomad.hcl                                  # with no operator

job "by-size" {
  type = "batch"

  task "main" {
    driver = "raw_exec"

    meta {
      prorata_memory = "16GiB"
      prorata_tflops = "100"
    }

    config {
      command = "/bin/sh"
      args    = ["-c", "echo on $PRORATA_DEVICES"]
    }

    resources {
      device "nvidia/share" {}
    }
  }
}
