package config

import (
	"fmt"
	"os"
)

// checkFiles refuses a pipe, a socket or a device in place of a file that the config names. Opening
// one can block for ever, and each reload opens the files again. The token file may be a pipe.
func (c Config) checkFiles() error {
	for _, file := range []struct{ key, path string }{
		{"gpuInfoConfig", c.GPUInfoConfig},
		{"vnpuConfig", c.VNPUConfig},
		{"nomad.caCert", c.Nomad.CACert},
		{"nomad.clientCert", c.Nomad.ClientCert},
		{"nomad.clientKey", c.Nomad.ClientKey},
	} {
		// A missing file or a directory is reported when it is read.
		info, err := os.Stat(file.path)
		if err == nil && !info.Mode().IsRegular() && !info.IsDir() && file.path != os.DevNull {
			return fmt.Errorf("%s: %s is a pipe, a socket or a device; use a regular file", file.key, file.path)
		}
	}
	return nil
}
