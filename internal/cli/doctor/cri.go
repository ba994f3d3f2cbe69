package doctor

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"google.golang.org/protobuf/encoding/protowire"
)

// errNoCRI means that containerd responds, but does not serve Kubernetes.
var errNoCRI = errors.New("its CRI plugin is disabled, or has failed to load")

// criSettings are those that a running containerd's CRI plugin has loaded.
type criSettings struct {
	Containerd struct {
		Runtimes map[string]handler `json:"runtimes"`
	} `json:"containerd"`
	SELinux bool `json:"enableSelinux"`

	pid int // containerd's, or zero
}

// queryCRI calls RuntimeService.Status, whose verbose response has the plugin's config as JSON. It encodes this one
// gRPC call by hand, because gRPC and the CRI types would be a third of the binary that is also the hypervisor.
func queryCRI(ctx context.Context, socket string) (*criSettings, error) {
	const (
		frameHeader   = 5 // a flag for compression, and the length
		unimplemented = "12"
		// Field numbers: StatusResponse.info, and the parts of a map's entry.
		infoField, keyField, valueField = 2, 1, 2
	)
	verbose := []byte{0, 0, 0, 0, 2, 0x08, 0x01} // a frame with StatusRequest{verbose: true}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost,
		"http://containerd/runtime.v1.RuntimeService/Status",
		bytes.NewReader(verbose))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/grpc")
	request.Header.Set("TE", "trailers")
	var protocols http.Protocols
	protocols.SetUnencryptedHTTP2(true)
	reply, err := roundTrip(socket, request, &protocols)
	if err != nil {
		return nil, err
	}
	field := func(name string) string {
		return cmp.Or(reply.trailer.Get(name), reply.header.Get(name))
	}
	if field("Grpc-Status") == unimplemented {
		return nil, errNoCRI
	} else if field("Grpc-Status") != "0" || len(reply.body) < frameHeader {
		return nil, fmt.Errorf("the CRI Status call failed: %.200s", field("Grpc-Message"))
	}

	for _, entry := range bytesFields(reply.body[frameHeader:], infoField) {
		if string(bytes.Join(bytesFields(entry, keyField), nil)) == "config" {
			settings := &criSettings{pid: reply.pid}
			return settings, json.Unmarshal(bytes.Join(bytesFields(entry, valueField), nil), settings)
		}
	}
	return nil, errors.New("the CRI Status response has no config")
}

// bytesFields returns the values of a protobuf message's length-delimited field.
func bytesFields(message []byte, wanted protowire.Number) (values [][]byte) {
	for len(message) > 0 {
		number, kind, length := protowire.ConsumeField(message)
		if length < 0 {
			break
		}
		if number == wanted && kind == protowire.BytesType {
			_, _, tagLength := protowire.ConsumeTag(message)
			value, _ := protowire.ConsumeBytes(message[tagLength:])
			values = append(values, value)
		}
		message = message[length:]
	}
	return values
}
