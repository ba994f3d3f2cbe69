# Access to a Nomad agent that has ACLs and mutual TLS, for those who configure it by hand and not with
# `prorata setup nomad`. Relative paths start from this file's directory.
nomad:
  address: https://127.0.0.1:4646
  tokenFile: nomad-token # holds the secret ID of a token that has ../nomad/policy.hcl
  caCert: nomad-agent-ca.pem
  clientCert: global-cli-nomad.pem
  clientKey: global-cli-nomad-key.pem
