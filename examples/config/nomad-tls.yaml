# Access to a Nomad agent that has ACLs and mutual TLS. Paths are taken from this file's folder.
nomad:
  address: https://127.0.0.1:4646
  tokenFile: nomad-token # holds the secret of a token with ../nomad/policy.hcl
  caCert: nomad-agent-ca.pem
  clientCert: global-cli-nomad.pem
  clientKey: global-cli-nomad-key.pem
