package shim

import (
	"errors"
	"fmt"
	"strings"

	"github.com/containerd/containerd/api/types/runc/options"
	runtimeoptions "github.com/containerd/containerd/api/types/runtimeoptions/v1"
	"github.com/containerd/typeurl/v2"
	"github.com/pelletier/go-toml/v2"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/prorata-gpu/prorata/internal/base/textfile"
)

const maxOptionsBytes = 1 << 20

// isGeneric reports whether options have the generic type that CRI sends to a runtime whose type it does not know.
func isGeneric(raw *anypb.Any) bool {
	return strings.HasSuffix(raw.GetTypeUrl(), "runtimeoptions.v1.Options")
}

// runcOptions reads runc's own options, or the same keys from CRI's table or the file that it names.
func runcOptions(raw *anypb.Any) (*options.Options, error) {
	result := &options.Options{}
	if !isGeneric(raw) {
		return result, proto.Unmarshal(raw.GetValue(), result)
	}
	generic := &runtimeoptions.Options{}
	err := proto.Unmarshal(raw.GetValue(), generic)
	text, source := generic.ConfigBody, "containerd's config"
	if err == nil && generic.ConfigPath != "" {
		source = generic.ConfigPath
		text, err = textfile.Read(source, maxOptionsBytes)
	}
	if err == nil {
		err = toml.Unmarshal(text, result)
	}
	if decodeErr, ok := errors.AsType[*toml.DecodeError](err); ok && generic.ConfigPath != "" {
		line, _ := decodeErr.Position()
		source += fmt.Sprint(", line ", line)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the runtime options in %s: %w", source, err)
	}
	return result, nil
}

func marshalOptions(o *options.Options) (*anypb.Any, error) {
	return typeurl.MarshalAnyToProto(o)
}
