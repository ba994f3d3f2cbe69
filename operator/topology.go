package operator

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/prorata-gpu/prorata/internal/base/filewatch"
	"github.com/prorata-gpu/prorata/internal/base/yamlfile"
	"github.com/prorata-gpu/prorata/operator/planner"
	"github.com/prorata-gpu/prorata/scheduler/tor"
)

// NetworkSource configures the ToR topology and its placement rules.
type NetworkSource struct {
	// File has Huawei's tor_info. If it is empty, nodes name their ToRs under the meta key MetaKey.
	File, MetaKey string
	// Level is "single_layer" or "double_layer". If it is empty, the file's tor_level applies, or else "double_layer".
	Level string
	// Version selects the rules for two layers: "1.0" or "2.0".
	Version    string
	SharedToRs int
}

// topologyFile is either a tor_info with an optional tor_level, or a ConfigMap that has both as strings.
type topologyFile struct {
	Version string            `yaml:"version"`
	Width   int               `yaml:"tor_count"`
	ToRs    []planner.InfoToR `yaml:"server_list"`
	Level   string            `yaml:"tor_level"`
	Data    struct {
		Info  yamlfile.Embedded `yaml:"tor_info"`
		Level string            `yaml:"tor_level"`
	} `yaml:"data"`

	_ struct{} `file:"ignore=apiVersion,kind,metadata"`
}

func (s NetworkSource) load() (*filewatch.Value[planner.Network], error) {
	if s.File == "" {
		network, err := s.parse(nil)
		return filewatch.Fixed(network), err
	}
	return filewatch.Files("the topology", func(texts [][]byte) (planner.Network, error) {
		return s.parse(texts[0])
	}, s.File)
}

func (s NetworkSource) parse(text []byte) (planner.Network, error) {
	network, level := planner.Network{SharedToRs: s.SharedToRs, MetaKey: s.MetaKey}, s.Level
	if s.File != "" {
		var file topologyFile
		if err := yamlfile.Decode(s.File, text, &file); err != nil {
			return network, err
		}
		name := s.File
		if embedded := file.Data.Info; embedded != "" {
			name += ": tor_info"
			if err := yamlfile.Decode(name, []byte(embedded), &file); err != nil {
				return network, err
			}
		}
		network.Info = planner.Info{Version: file.Version, Width: file.Width, ToRs: file.ToRs}
		if err := network.Info.Check(name); err != nil {
			return network, err
		}
		level = cmp.Or(level, file.Data.Level, file.Level)
	}

	handlers := map[string]tor.Handler{"1": tor.V1, "1.0": tor.V1, "2": tor.V2, "2.0": tor.V2}
	network.Handler = handlers[strings.TrimPrefix(s.Version, "v")]
	if network.Handler == "" {
		return network, fmt.Errorf("the nslb version is %.20q; use 1.0 or 2.0", s.Version)
	}
	switch strings.ToLower(level) {
	case "single_layer":
		network.Handler = tor.Single
	case "", "double_layer":
	default:
		return network, fmt.Errorf("tor_level is %.40q; use single_layer or double_layer", level)
	}
	if s.SharedToRs != 1 && s.SharedToRs != 2 {
		return network, fmt.Errorf("the number of shared ToRs for a job must be 1 or 2, not %d", s.SharedToRs)
	}
	return network, nil
}
