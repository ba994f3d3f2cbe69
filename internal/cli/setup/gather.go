package setup

import (
	"cmp"
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/prorata-gpu/prorata/internal/base/filewatch"
	"github.com/prorata-gpu/prorata/internal/base/textfile"
	"github.com/prorata-gpu/prorata/internal/base/wait"
	"github.com/prorata-gpu/prorata/internal/config"
)

// A service that has just been started needs a moment before it shows. Without these waits, setup would restart a Nomad
// whose plugin was about to connect.
const (
	listenTimeout  = 20 * time.Second
	connectTimeout = 5 * time.Second
	pollInterval   = 500 * time.Millisecond
)

// Gather reads the state of the host, and changes nothing.
func Gather(ctx context.Context, o Options) (Facts, error) {
	f := Facts{Options: o}
	for _, read := range []func(context.Context) error{f.readFiles, f.readUnits, f.readServices, f.readPlugins} {
		if err := read(ctx); errors.Is(err, fs.ErrPermission) {
			return Facts{}, fmt.Errorf("%w; run setup as root", err)
		} else if err != nil {
			return Facts{}, err
		}
	}
	return f, nil
}

func (f *Facts) readFiles(context.Context) (err error) {
	if _, err := os.Stat(f.Tree.Program(pluginName)); err != nil {
		return fmt.Errorf("cannot find the device plugin: %w; install prorata again", err)
	}
	f.Agent, err = readAgentConfig(f.nomadConfig())
	if err != nil {
		return err
	}
	f.AgentCertificate = readCertificate(f.Agent.TLS.CertFile)
	f.OwnAccess, err = config.OwnAccess(f.Config)
	if err != nil {
		return fmt.Errorf("cannot load the hypervisor's config file: %w", err)
	}
	f.SavedAccess, err = config.ReadAccess(f.Config)
	if err != nil {
		return fmt.Errorf("%w; if you remove that file, setup writes it again", err)
	}
	f.AccessFile, err = readFile(config.AccessPath(f.Config))
	if err != nil {
		return err
	}
	f.TokenFile, err = readFile(cmp.Or(f.OwnAccess.TokenFile, f.SavedAccess.TokenFile,
		filepath.Join(filepath.Dir(f.configPath()), tokenFileName)))
	if err == nil && f.Agent.Dir != "" {
		f.BlockFile, err = statFile(filepath.Join(f.Agent.Dir, blockFileName))
	}
	return err
}

func (f *Facts) readUnits(ctx context.Context) (err error) {
	if !hasSystemd() {
		return nil
	}
	f.NomadService, err = readUnit(ctx, cmp.Or(f.NomadUnit, DefaultNomadUnit))
	if err != nil {
		return err
	}
	if f.NomadUnit != "" && f.NomadService.Name == "" {
		return fmt.Errorf("--nomad-unit: systemd has no unit %q, or it is masked; see \"systemctl list-units\"",
			f.NomadUnit)
	}
	f.HypervisorService, err = readUnit(ctx, hypervisorUnit)
	if _, statErr := os.Stat(f.Tree.Unit()); statErr == nil && f.HypervisorService.Name == "" {
		f.HypervisorService.Name = f.Tree.Unit() // systemd does not search this prefix, and enables a unit by its path
	}
	return err
}

func (f *Facts) readServices(ctx context.Context) (err error) {
	f.Hypervisor, err = readHypervisor(ctx, f.Options)
	switch {
	case err != nil:
		return err
	case f.accessWorks():
		f.API = apiOf(*f.Hypervisor.Inspection)
		return nil
	case len(f.accessProblems()) > 0:
		return nil
	}
	token := f.Token
	if token == "" && f.TokenFile.Text != "" {
		stored, err := filewatch.Token(f.TokenFile.Path)
		if err != nil {
			return fmt.Errorf("%w; the file must hold only the token's Secret ID. To replace the token, give another "+
				"with --token-from", err)
		}
		token = stored.Get()
	}
	return poll(ctx, listenTimeout, func() (done bool, err error) {
		f.API, err = tryAPI(ctx, f.wantedAccess(), token)
		f.AgentListens = !f.API.Listening && f.addressConflict() != "" && listens(ctx, f.Agent.address())
		return f.API.Listening || f.AgentListens || f.nomadUnit() == "" || !f.NomadService.Active, err
	})
}

func (f *Facts) readPlugins(ctx context.Context) (err error) {
	dir := f.pluginDir()
	if dir == "" {
		return nil
	}
	f.Plugin, err = statFile(filepath.Join(dir, pluginName))
	if err != nil {
		return err
	}
	entry, _ := os.Stat(f.Plugin.Path) // SameFile is false for a missing file
	binary, _ := os.Stat(f.Tree.Program(pluginName))
	f.Plugin.IsInstalledPlugin = os.SameFile(entry, binary)

	entries, _ := os.ReadDir(dir) // it may not exist yet
	for _, entry := range entries {
		// Nomad names a plugin after its file, and older guides call this one nvidia-gpu.
		name := entry.Name()
		_, hasBlock := f.Agent.Plugins[name]
		isNVIDIA := strings.HasPrefix(name, "nomad-device-nvidia") || name == "nvidia-gpu"
		if isNVIDIA && (hasBlock || f.NVIDIAPlugin == "") {
			f.NVIDIAPlugin = name
		}
	}

	_, hasBlock := f.Agent.Plugins[pluginName]
	if !f.Hypervisor.Running || f.Hypervisor.PluginConnected || !f.API.Listening || !f.Plugin.Exists || !hasBlock {
		return nil
	}
	return poll(ctx, connectTimeout, func() (bool, error) {
		now, err := readHypervisor(ctx, f.Options)
		f.Hypervisor.PluginConnected = now.PluginConnected
		return now.PluginConnected, err
	})
}

// poll calls try until it is done or fails. Running out of time is not an error.
func poll(ctx context.Context, timeout time.Duration, try func() (done bool, err error)) error {
	deadline := time.Now().Add(timeout)
	for {
		if done, err := try(); done || err != nil || time.Now().After(deadline) {
			return err
		}
		if !wait.Sleep(ctx, pollInterval) {
			return ctx.Err()
		}
	}
}

func statFile(path string) (File, error) {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return File{Path: path}, nil
	} else if err != nil {
		return File{}, err
	}
	file := File{Path: path, Exists: true, IsLink: info.Mode().Type() == fs.ModeSymlink}
	if target, err := os.Stat(path); err == nil {
		file.Mode = target.Mode()
	}
	return file, nil
}

// readFile leaves a pipe unread, since its content is meant for the hypervisor.
func readFile(path string) (File, error) {
	file, err := statFile(path)
	if err != nil || file.Mode == 0 || !file.Mode.IsRegular() {
		return file, err
	}
	text, err := textfile.Read(path, maxConfigBytes)
	file.Text = string(text)
	return file, err
}

// readCertificate returns the first certificate of a PEM file, or nil.
func readCertificate(path string) *x509.Certificate {
	if !filepath.IsAbs(path) {
		return nil
	}
	rest, _ := textfile.ReadBytes(path, maxConfigBytes)
	for {
		var block *pem.Block
		block, rest = pem.Decode(rest)
		if block == nil {
			return nil
		}
		if certificate, err := x509.ParseCertificate(block.Bytes); err == nil {
			return certificate
		}
	}
}
