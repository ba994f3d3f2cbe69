package operator

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/prorata-gpu/prorata/internal/yamlfile"
	"github.com/prorata-gpu/prorata/operator/planner"
	"github.com/prorata-gpu/prorata/scheduler/tor"
)

// rereadPeriod is how soon a change to the topology file counts.
const rereadPeriod = 10 * time.Second

// NetworkSource says where the topology is, and which rules apply to it.
type NetworkSource struct {
	// File has Huawei's tor_info. If it is empty, nodes name their ToRs under the meta key MetaKey.
	File, MetaKey string
	// Level is "single_layer" or "double_layer". If it is empty, the file's counts, and then the latter.
	Level string
	// Version is that of the rules for two layers: "1.0" or "2.0".
	Version    string
	SharedToRs int
}

// networkFile is a tor_info with an optional tor_level, or the ConfigMap that has both as texts.
type networkFile struct {
	Version string            `yaml:"version"`
	Width   int               `yaml:"tor_count"`
	ToRs    []planner.InfoToR `yaml:"server_list"`
	Level   string            `yaml:"tor_level"`
	Data    struct {
		Info  string `yaml:"tor_info"`
		Level string `yaml:"tor_level"`
	} `yaml:"data"`

	_ struct{} `file:"ignore=apiVersion,kind,metadata"`
}

func (s NetworkSource) load() (planner.Network, error) {
	network, level := planner.Network{SharedToRs: s.SharedToRs, MetaKey: s.MetaKey}, s.Level
	if s.File != "" {
		var file networkFile
		text, err := yamlfile.ReadText(s.File)
		if err == nil {
			err = yamlfile.Decode(s.File, text, &file)
		}
		if err != nil {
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
	if network.Handler = handlers[strings.TrimPrefix(s.Version, "v")]; network.Handler == "" {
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
		return network, fmt.Errorf("a job may use 1 or 2 shared ToRs, not %d", s.SharedToRs)
	}
	return network, nil
}

// followNetwork reads the topology file again and again. A faulty one leaves the last good one in force.
func (o *Operator) followNetwork(ctx context.Context) {
	for said := ""; o.Network.File != "" && sleep(ctx, rereadPeriod); {
		network, err := o.Network.load()
		switch {
		case err != nil && err.Error() != said:
			said = err.Error()
			o.Log.Error("the topology is faulty, so the last good one stays", "error", err)
		case err == nil && !reflect.DeepEqual(&network, o.network.Swap(&network)):
			said = ""
			o.Log.Info("the topology has changed", "tors", len(network.Info.ToRs))
		}
	}
}
