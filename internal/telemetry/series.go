package telemetry

import (
	"cmp"

	"github.com/prorata-gpu/prorata/api"
)

func hostSeries() family[api.Status] {
	type S = api.Status
	f := family[S]{prefix: "prorata_"}
	f.gauge("grants", "Grants on the host.", func(s S) *float64 { return number(len(s.Grants)) })
	f.gauge("warnings", "Warnings for the administrator, which prorata status shows.", func(s S) *float64 {
		return number(len(s.Warnings))
	})
	f.gauge("following_nomad", "1 while the node's allocations can be read.", func(s S) *float64 {
		return boolValue(s.FollowingNomad)
	})
	return f
}

func deviceSeries() family[api.Device] {
	type D = api.Device
	f := family[D]{prefix: "prorata_device_", labels: []string{"uuid", "device", "vendor", "model"}}
	f.gauge("healthy", "1 if the device is healthy.", func(d D) *float64 { return boolValue(d.Healthy) })
	f.gauge("cordoned", "1 if the device is closed to new grants.", func(d D) *float64 { return boolValue(d.Cordoned) })
	f.gauge("shares", "Shares that can be granted.", func(d D) *float64 { return number(d.Shares) })
	f.gauge("free_shares", "Shares that are left.", func(d D) *float64 { return number(d.FreeShares) })
	f.gauge("memory_bytes", "Usable memory.", func(d D) *float64 { return number(d.MemoryBytes) })
	f.gauge("memory_free_bytes", "Memory that is left to grant.", func(d D) *float64 {
		return number(d.FreeMemoryBytes)
	})
	f.gauge("memory_used_bytes", "Memory in use, by the driver's count.", func(d D) *float64 {
		return number(d.Reading.MemoryUsedBytes)
	})
	f.gauge("memory_unattributed_bytes", "Memory held by processes of no grant.", func(d D) *float64 {
		return number(d.UnattributedBytes)
	})
	f.gauge("compute_free_ratio", "Compute that is left to grant.", func(d D) *float64 {
		return number(d.FreeComputePercent / 100)
	})
	f.gauge("compute_used_ratio", "The part of the time that the device is busy.", func(d D) *float64 {
		return scaled(d.Reading.UtilizationPercent, 100)
	})
	f.gauge("encoder_used_ratio", "The part of the time that the video encoder is busy.", func(d D) *float64 {
		return scaled(d.Reading.EncoderPercent, 100)
	})
	f.gauge("temperature_celsius", "The device's temperature.", func(d D) *float64 {
		return scaled(d.Reading.TemperatureCelsius, 1)
	})
	f.gauge("power_watts", "The power that the device draws.", func(d D) *float64 {
		return scaled(d.Reading.PowerWatts, 1)
	})
	f.counter("breaches", "Tenants that the enforcer found over their limit.", func(d D) *float64 {
		return number(d.Breaches)
	})
	f.counter("kills", "Processes that the enforcer killed.", func(d D) *float64 { return number(d.Kills) })
	return f
}

// Prometheus has a label "job" of its own, hence "workload".
func grantSeries() family[api.Holding] {
	type H = api.Holding
	f := family[H]{
		prefix: "prorata_grant_",
		labels: []string{"id", "uuid", "namespace", "workload", "task", "allocation", "pod", "container"},
	}
	f.gauge("memory_limit_bytes", "Memory that the grant may use.", func(h H) *float64 { return number(h.MemoryBytes) })
	f.gauge("memory_used_bytes", "Memory that the grant has been charged.", func(h H) *float64 {
		return number(h.MemoryUsedBytes)
	})
	f.gauge("memory_measured_bytes", "Memory that its processes hold, by the driver's count.", func(h H) *float64 {
		return number(h.MemoryMeasuredBytes)
	})
	f.gauge("compute_request_ratio", "The part of the device's time that it is sure of.", func(h H) *float64 {
		return number(h.ComputePercent / 100)
	})
	f.gauge("compute_limit_ratio", "The most that it may have.", func(h H) *float64 {
		return number(cmp.Or(h.ComputeLimitPercent, 100) / 100)
	})
	f.gauge("compute_used_ratio", "The part that it had in the last second.", func(h H) *float64 {
		return scaled(h.ComputeUsedPercent, 100)
	})
	f.gauge("encoder_used_ratio", "Its part of the video encoder's time in the last second.", func(h H) *float64 {
		return scaled(h.EncoderPercent, 100)
	})
	f.counter("compute_seconds", "Device time that it has had.", func(h H) *float64 { return h.BusySeconds })
	f.counter("throttled_seconds", "Time for which its launches were held back.", func(h H) *float64 {
		return number(h.HeldSeconds)
	})
	f.counter("refused_allocations", "Allocations refused for want of memory.", func(h H) *float64 {
		return number(h.Refusals)
	})
	f.counter("breaches", "Times that the enforcer found it over its limit.", func(h H) *float64 {
		return number(h.Breaches)
	})
	f.counter("kills", "Processes of it that the enforcer killed.", func(h H) *float64 { return number(h.Kills) })
	return f
}
