package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/prorata-gpu/prorata/internal/base/yamlfile"
	"github.com/prorata-gpu/prorata/internal/nomadclient"
)

// AccessPath returns the path of the access file that goes with a config file, or with the default one if path is
// empty. `prorata setup nomad` writes it, so that it never has to edit the config file. It has only a nomad section,
// which supplies the keys that the config file's own section does not set.
func AccessPath(path string) string {
	return filepath.Join(filepath.Dir(cmp.Or(path, DefaultPath)), "nomad-access.yaml")
}

// OwnAccess returns the nomad section of the config file alone, without the keys of the access file.
func OwnAccess(path string) (nomadclient.Access, error) {
	c, err := read(path)
	return c.Nomad, err
}

// MergeAccess returns first, with the values of second for the keys that it does not set.
func MergeAccess(first, second nomadclient.Access) nomadclient.Access {
	return nomadclient.Access{
		Address:       cmp.Or(first.Address, second.Address),
		TokenFile:     cmp.Or(first.TokenFile, second.TokenFile),
		CACert:        cmp.Or(first.CACert, second.CACert),
		ClientCert:    cmp.Or(first.ClientCert, second.ClientCert),
		ClientKey:     cmp.Or(first.ClientKey, second.ClientKey),
		TLSServerName: cmp.Or(first.TLSServerName, second.TLSServerName),
		NodeID:        cmp.Or(first.NodeID, second.NodeID),
	}
}

// ReadAccess returns the content of the access file that goes with a config file. It is empty if there is none.
func ReadAccess(configPath string) (nomadclient.Access, error) {
	var file struct {
		Nomad nomadclient.Access `yaml:"nomad"`
	}
	path, err := filepath.Abs(AccessPath(configPath))
	if err != nil {
		return file.Nomad, err
	}
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return file.Nomad, nil
	} else if err != nil {
		return file.Nomad, err
	}
	if !hasTrustedOwner(info, cmp.Or(configPath, DefaultPath)) {
		return file.Nomad, fmt.Errorf("%s belongs to neither root nor the owner of the config file; "+
			"remove it, or change its owner", path)
	}
	if _, err := yamlfile.Load(path, &file); err != nil {
		return nomadclient.Access{}, err
	}
	access := &file.Nomad
	for _, value := range []*string{&access.TokenFile, &access.CACert, &access.ClientCert, &access.ClientKey} {
		if *value != "" && !filepath.IsAbs(*value) {
			*value = filepath.Join(filepath.Dir(path), *value)
		}
	}
	return *access, nil
}

// hasTrustedOwner protects a config file in a shared directory such as /tmp. Nobody names the access file, so another
// user could otherwise create it, and have the token sent to an address of their choice.
func hasTrustedOwner(accessFile fs.FileInfo, configPath string) bool {
	owner := accessFile.Sys().(*syscall.Stat_t).Uid
	if owner == 0 || int(owner) == os.Geteuid() {
		return true
	}
	configFile, err := os.Stat(configPath)
	return err == nil && configFile.Sys().(*syscall.Stat_t).Uid == owner
}
