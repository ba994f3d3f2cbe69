package shim

import (
	"strings"
	"testing"

	runtimeoptions "github.com/containerd/containerd/api/types/runtimeoptions/v1"
	"github.com/containerd/typeurl/v2"
	"google.golang.org/protobuf/proto"
)

func FuzzOptions(f *testing.F) {
	f.Add("BinaryName = \"/usr/bin/crun\"\nSystemdCgroup = true\nIoUid = 7\n")
	f.Fuzz(func(t *testing.T, table string) {
		raw, err := typeurl.MarshalAnyToProto(&runtimeoptions.Options{ConfigBody: []byte(table)})
		if err != nil {
			t.Fatal(err)
		}
		options, err := runcOptions(raw)
		if err != nil {
			return
		}
		packed, err := marshalOptions(options)
		if err != nil {
			t.Fatalf("%v cannot be passed on: %v", options, err)
		}
		if again, err := runcOptions(packed); err != nil || !proto.Equal(again, options) {
			t.Fatalf("%v is passed on as %v (%v)", options, again, err)
		}
	})
}

func FuzzParseStart(f *testing.F) {
	f.Add("-namespace default -address /s -publish-binary /c -id=x -debug start")
	f.Add("-id start delete")
	f.Fuzz(func(t *testing.T, text string) {
		params, starts := parseStart(strings.Split(text, " "))
		if starts && (!strings.Contains(" "+text+" ", " start ") || !strings.Contains(text, params.InstanceID) ||
			!strings.Contains(text, params.Namespace)) {
			t.Fatalf("it starts %v", params)
		}
	})
}
