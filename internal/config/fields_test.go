package config_test

import (
	"reflect"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/internal/config"
)

const everySetting = `
deviceSharing:
  - uuid: [GPU-11111111-2222-3333-4444-555555555555]
    modelName: [Tesla T4]
    migid: [9]
    resourceName: acme/slice
    sharesPerGpu: 10
    reservedShares: 2
    layout: pooled
    swap: {shares: 4, factor: 1.5, unswappable: 1GiB}
  - shareSize: 1GiB
  - metagpusPerGpuMemoryChunkMB: 512
swapMemory: 96GiB
ignored_gpu_ids: [GPU-11111111-2222-3333-4444-666666666666]
gpuInfoConfig: gpu-info.yaml
driverRoot: /run/nvidia/driver
ignoredXids: [48]
socketGroup: 0
enforcer: {action: kill, gracePeriod: 30s, tolerance: 64MiB, disableDriverLimit: true}
disableCudaCompat: true
maxQoS: [{namespace: dev, qos: low}]
usage: {retentionDays: 92, metaKeys: [team]}
nomad:
  address: https://127.0.0.1:4646
  tokenFile: token
  caCert: ca.pem
  clientCert: cli.pem
  clientKey: cli-key.pem
  tlsServerName: client.global.nomad
  nodeID: 11111111-2222-3333-4444-777777777777
rescheduleAfter: 1m
ascendDriverRoot: /opt/ascend
vnpus:
  hamiVnpuCore: true
  configs:
    - chipName: X1
      commonWord: AscendX
      memoryAllocatable: 900
      memoryCapacity: 1000
      aiCore: 8
      aiCPU: 4
      superPod: true
      sameCard: true
      templates: [{name: small, memory: 250, usableMemory: 200, aiCore: 2, aiCPU: 1}]
nodes: [{name: here, filterDevices: {index: [3], uuid: [1-2-3-4-5]}}]
vnpuConfig: vnpus.yaml
nvidia: {deviceSplitCount: 10}
`

const everyCatalogueKey = `- {model: X1, fullModelName: NVIDIA X1, vendor: NVIDIA, costPerHour: 0.5, fp16TFlops: 71}`

// markSet records for each exported field below a value whether any instance of it is set.
func markSet(value reflect.Value, path string, set map[string]bool) {
	switch value.Kind() {
	case reflect.Pointer:
		if !value.IsNil() {
			markSet(value.Elem(), path, set)
		}
	case reflect.Slice:
		for i := range value.Len() {
			markSet(value.Index(i), path, set)
		}
	case reflect.Struct:
		for field, inner := range value.Fields() {
			if field.IsExported() {
				name := path + "." + field.Name
				set[name] = set[name] || !inner.IsZero()
				markSet(inner, name, set)
			}
		}
	}
}

func TestEveryFieldCanBeSet(t *testing.T) {
	c, err := config.Load(write(t, everySetting))
	if err != nil {
		t.Fatal(err)
	}
	policy, err := config.Config{GPUInfoConfig: write(t, everyCatalogueKey)}.Policy()
	if err != nil {
		t.Fatal(err)
	}
	set := map[string]bool{}
	markSet(reflect.ValueOf(c), "Config", set)
	markSet(reflect.ValueOf(policy.Catalog), "Catalog", set)
	for name, isSet := range set {
		if !isSet {
			t.Errorf("%s is not set; add its key to the samples in this file", name)
		}
	}
	if !set["Config.VNPUs.Chips.Templates.Usable"] {
		t.Errorf("the walk missed nested fields: %v", set)
	}
}

var t4 = device.Device{
	UUID: "GPU-11111111-2222-3333-4444-555555555555", Vendor: "nvidia", Model: "Tesla T4", MemoryBytes: 15 << 30,
}

func TestBothSpellingsGiveTheSameShares(t *testing.T) {
	byCount := device.Sharing{Resource: "nvidia/share", Shares: 8, ReservedShares: 2, ShareBytes: 1536 << 20}
	for _, rule := range []string{
		"{sharesPerGpu: 10, reservedShares: 2}",
		"{metagpusPerGpu: 10, reservedChunks: 2}",
		"{metagpusPerGpu: 10, metagpusPerGpuMemoryChunkMB: 1, reservedShares: 2}",
		"{shareSize: 1.5GiB, reservedShares: 2}",
		"{sharesize: 1536 Mi, reservedShares: 2}",
		"{metagpusPerGpuMemoryChunkMB: 1536, reservedChunks: 2}",
		"{<<: {metagpusPerGpu: 99, reservedChunks: 2}, sharesPerGpu: 10}",
	} {
		c, err := config.Load(write(t, "deviceSharing: ["+rule+"]"))
		if err != nil {
			t.Errorf("%s: %v", rule, err)
			continue
		}
		if got, err := c.DeviceSharing[0].Cut(t4); err != nil || got != byCount {
			t.Errorf("%s gave %+v, %v", rule, got, err)
		}
	}
}

func TestConflictingSpellingsAreRefused(t *testing.T) {
	for rule, want := range map[string]string{
		"sharesPerGpu: 10, metagpusPerGpu: 10":                   "two spellings",
		"sharesPerGpu: 10, reservedShares: 0, reservedChunks: 1": "two spellings",
		"shareSize: 1GiB, metagpusPerGpuMemoryChunkMB: 1024":     "two spellings",
		"sharesPerGpu: 10, shareSize: 1GiB":                      "both set; keep one",
		"sharesPerGpu: 10, metagpusPerGpuMemoryChunkMB: 1024":    "both set; keep one",
		"shareSize: 1024":                "ambiguous without a unit",
		"shareSize: 1GB":                 "write 1GiB",
		"shareSize: 0.3GiB":              "whole number of MiB, such as 308MiB",
		"layout: whole, shareSize: 1GiB": "does not divide a GPU",
		"sharePerGpu: 10":                "did you mean sharesPerGpu?",
	} {
		_, err := config.Load(write(t, "deviceSharing: [{"+rule+"}]"))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", rule, err, want)
		}
	}
}
