package setup

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/hashicorp/hcl"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/internal/base/textfile"
)

const maxConfigBytes = 16 << 20

// AgentConfig is the part of a Nomad agent's configuration that bears on prorata.
type AgentConfig struct {
	// Dir is the last directory from which the agent loads every file. It is empty if only files were named.
	Dir string

	Region, DataDir, PluginDir string
	// HTTPHosts are the addresses on which the API listens. If a template gives them, they are known only while
	// the agent runs.
	HTTPHosts           []string
	HTTPPort            int
	Client, Server, ACL bool
	// DrainsOnShutdown means that the client block has drain_on_shutdown.
	DrainsOnShutdown bool
	TLS              AgentTLS
	// Plugins has the last block of each name, since Nomad does not merge those.
	Plugins map[string]PluginBlock
}

// AgentTLS is the agent's tls block.
type AgentTLS struct {
	HTTP         bool   `hcl:"http"`
	VerifyClient bool   `hcl:"verify_https_client"`
	CAFile       string `hcl:"ca_file"`
	CertFile     string `hcl:"cert_file"`
	KeyFile      string `hcl:"key_file"`
}

// PluginBlock is a device plugin's block.
type PluginBlock struct {
	// File is the file that has it.
	File     string
	Disabled bool
	Socket   string
	Ignored  device.UUIDs
}

// agentFile is one file. Nomad reads these as HCL 1, which unlike the HCL 2 of jobs allows quoted keys and `tls = {}`.
type agentFile struct {
	Region    string `hcl:"region"`
	DataDir   string `hcl:"data_dir"`
	PluginDir string `hcl:"plugin_dir"`
	BindAddr  string `hcl:"bind_addr"`
	Addresses struct {
		HTTP string `hcl:"http"`
	} `hcl:"addresses"`
	Ports struct {
		HTTP int `hcl:"http"`
	} `hcl:"ports"`
	Client struct {
		Enabled bool      `hcl:"enabled"`
		Drain   *struct{} `hcl:"drain_on_shutdown"`
	} `hcl:"client"`
	Server  switchBlock `hcl:"server"`
	ACL     switchBlock `hcl:"acl"`
	TLS     AgentTLS    `hcl:"tls"`
	Plugins []struct {
		Name   string         `hcl:",key"`
		Config map[string]any `hcl:"config"`
	} `hcl:"plugin"`
}

type switchBlock struct {
	Enabled bool `hcl:"enabled"`
}

// readAgentConfig merges files as Nomad does: in order, where a later value replaces an earlier one unless it is empty
// or false.
func readAgentConfig(paths []string) (AgentConfig, error) {
	files, dir, err := listAgentFiles(paths)
	if err != nil {
		return AgentConfig{}, err
	}
	c := AgentConfig{Dir: dir, Region: "global", HTTPPort: 4646, Plugins: map[string]PluginBlock{}}
	var bindAddress, httpAddress string
	for _, path := range files {
		text, err := textfile.ReadBytes(path, maxConfigBytes)
		if err != nil {
			return AgentConfig{}, fmt.Errorf("cannot read Nomad's configuration: %w", err)
		}
		var file agentFile
		if err := hcl.Decode(&file, string(text)); err != nil {
			return AgentConfig{}, fmt.Errorf("cannot parse Nomad's config file %s: %w; "+
				"check it with \"nomad config validate\"", path, err)
		}
		c.merge(path, file)
		bindAddress = cmp.Or(file.BindAddr, bindAddress)
		httpAddress = cmp.Or(file.Addresses.HTTP, httpAddress)
	}
	hosts := cmp.Or(httpAddress, bindAddress, "0.0.0.0")
	c.HTTPHosts = strings.Fields(hosts)
	if strings.Contains(hosts, "{{") {
		c.HTTPHosts = listeningHosts(c.HTTPPort)
	}
	return c, nil
}

// PluginBlockFile returns the file that has prorata's plugin block, among the given files and directories. It returns
// "" if there is none, or if they cannot be read.
func PluginBlockFile(paths []string) string {
	config, _ := readAgentConfig(paths)
	return config.Plugins[pluginName].File
}

func (c *AgentConfig) merge(path string, file agentFile) {
	c.Region = cmp.Or(file.Region, c.Region)
	c.DataDir = cmp.Or(file.DataDir, c.DataDir)
	c.PluginDir = cmp.Or(file.PluginDir, c.PluginDir)
	c.HTTPPort = cmp.Or(file.Ports.HTTP, c.HTTPPort)
	c.Client = c.Client || file.Client.Enabled
	c.DrainsOnShutdown = c.DrainsOnShutdown || file.Client.Drain != nil
	c.Server = c.Server || file.Server.Enabled
	c.ACL = c.ACL || file.ACL.Enabled
	c.TLS = AgentTLS{
		HTTP:         c.TLS.HTTP || file.TLS.HTTP,
		VerifyClient: c.TLS.VerifyClient || file.TLS.VerifyClient,
		CAFile:       cmp.Or(file.TLS.CAFile, c.TLS.CAFile),
		CertFile:     cmp.Or(file.TLS.CertFile, c.TLS.CertFile),
		KeyFile:      cmp.Or(file.TLS.KeyFile, c.TLS.KeyFile),
	}
	for _, plugin := range file.Plugins {
		block := PluginBlock{File: path, Disabled: fmt.Sprint(plugin.Config["enabled"]) == "false"}
		block.Socket, _ = plugin.Config["socket"].(string)
		ignored, _ := plugin.Config["ignored_gpu_ids"].([]any)
		for _, uuid := range ignored {
			block.Ignored = append(block.Ignored, fmt.Sprint(uuid))
		}
		c.Plugins[plugin.Name] = block
	}
}

// listAgentFiles returns the files that an agent loads for its -config flags, in order, and the last directory.
func listAgentFiles(paths []string) (files []string, lastDir string, err error) {
	const hint = "name each file or directory of the agent's -config flags with --nomad-config"
	for _, path := range paths {
		info, err := os.Stat(path)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, "", fmt.Errorf("cannot read Nomad's configuration: %s does not exist; %s", path, hint)
		} else if err != nil {
			return nil, "", fmt.Errorf("cannot read Nomad's configuration: %w", err)
		}
		if !info.IsDir() {
			files = append(files, path)
			continue
		}
		entries, err := os.ReadDir(path)
		if err != nil {
			return nil, "", fmt.Errorf("cannot read Nomad's configuration: %w", err)
		}
		lastDir = path
		for _, entry := range entries {
			extension := filepath.Ext(entry.Name())
			isEditorLock := strings.HasPrefix(entry.Name(), ".#")
			if (extension == ".hcl" || extension == ".json") && !entry.IsDir() && !isEditorLock {
				files = append(files, filepath.Join(path, entry.Name()))
			}
		}
	}
	if len(files) == 0 {
		return nil, "", fmt.Errorf("cannot read Nomad's configuration: %s has no .hcl or .json file; %s",
			strings.Join(paths, ", "), hint)
	}
	return files, lastDir, nil
}
