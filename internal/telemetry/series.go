package telemetry

import (
	"cmp"

	"github.com/prorata-gpu/prorata/api"
)

func hostSeries() family[api.Status] {
	type S = api.Status
	f := family[S]{prefix: "prorata_"}
	f.gauge("grants", "Number of active grants on the host.", func(s S) *float64 { return number(len(s.Grants)) })
	f.gauge("warnings", "Number of warnings that prorata status shows.", func(s S) *float64 {
		return number(len(s.Warnings))
	})
	f.gauge("following_nomad", "1 while the hypervisor can watch Nomad's API.", func(s S) *float64 {
		return boolValue(s.FollowingNomad)
	})
	return f
}

const devicePrefix = "prorata_device_"

func deviceLabels() []string { return []string{"uuid", "device", "vendor", "model"} }

func deviceLabelValues(d api.Device) []string { return []string{d.UUID, d.Label(), d.Vendor, d.Model} }

func deviceSeries() family[api.Device] {
	type D = api.Device
	f := family[D]{prefix: devicePrefix, labels: deviceLabels()}
	f.gauge("healthy", "1 if the device is healthy.", func(d D) *float64 { return boolValue(d.Healthy) })
	f.gauge("cordoned", "1 if the device is cordoned.", func(d D) *float64 { return boolValue(d.Cordoned) })
	f.gauge("maintenance", "1 if the device is in maintenance mode.", func(d D) *float64 {
		return boolValue(d.Maintenance)
	})
	f.gauge("shares", "Total shares offered.", func(d D) *float64 { return number(d.Shares) })
	f.gauge("free_shares", "Shares not yet granted.", func(d D) *float64 { return number(d.FreeShares) })
	f.gauge("memory_bytes", "Usable memory.", func(d D) *float64 { return number(d.MemoryBytes) })
	f.gauge("memory_free_bytes", "Memory not yet granted.", func(d D) *float64 {
		return number(d.FreeMemoryBytes)
	})
	f.gauge("memory_used_bytes", "Memory in use, as the driver reports it.", func(d D) *float64 {
		return number(d.Reading.MemoryUsedBytes)
	})
	f.gauge("memory_unattributed_bytes", "Memory of processes that belong to no grant.", func(d D) *float64 {
		return number(d.UnattributedBytes)
	})
	f.gauge("compute_free_ratio", "Fraction of the compute not yet granted.", func(d D) *float64 {
		return number(d.FreeComputePercent / 100)
	})
	f.gauge("compute_used_ratio", "Device utilization, from 0 to 1.", func(d D) *float64 {
		return scaled(d.Reading.UtilizationPercent, 100)
	})
	f.gauge("encoder_used_ratio", "Video encoder utilization, from 0 to 1.", func(d D) *float64 {
		return scaled(d.Reading.EncoderPercent, 100)
	})
	f.gauge("temperature_celsius", "The device's temperature.", func(d D) *float64 {
		return scaled(d.Reading.TemperatureCelsius, 1)
	})
	f.gauge("power_watts", "The device's power draw.", func(d D) *float64 {
		return scaled(d.Reading.PowerWatts, 1)
	})
	f.counter("oom_errors", "CUDA out-of-memory errors of its tenants, including ended ones.", func(d D) *float64 {
		return number(d.OOMErrors)
	})
	f.counter("breaches", "Memory limit violations that the enforcer found.", func(d D) *float64 {
		return number(d.Breaches)
	})
	f.counter("kills", "Processes that the enforcer killed.", func(d D) *float64 { return number(d.Kills) })
	return f
}

const grantPrefix = "prorata_grant_"

// Prometheus has a label "job" of its own, hence "workload".
func grantLabels() []string {
	return []string{"id", "uuid", "namespace", "workload", "task", "allocation", "pod", "container"}
}

func grantLabelValues(grant api.Grant, uuid string) []string {
	t := grant.Tenant()
	return []string{grant.ID, uuid, t.Namespace, t.Workload(), t.Task, t.Allocation, t.Pod, t.Container}
}

func grantSeries() family[api.Holding] {
	type H = api.Holding
	f := family[H]{prefix: grantPrefix, labels: grantLabels()}
	f.gauge("memory_limit_bytes", "The grant's memory limit.", func(h H) *float64 { return number(h.MemoryBytes) })
	f.gauge("memory_used_bytes", "Memory counted against the grant's limit.", func(h H) *float64 {
		return number(h.MemoryUsedBytes)
	})
	f.gauge("memory_measured_bytes", "Memory of the tenant, as the driver reports it.", func(h H) *float64 {
		return number(h.MemoryMeasuredBytes)
	})
	f.gauge("compute_request_ratio", "Compute request, as a fraction of the device.", func(h H) *float64 {
		return number(h.ComputePercent / 100)
	})
	f.gauge("compute_limit_ratio", "Compute limit, or 1 if there is none.", func(h H) *float64 {
		return number(cmp.Or(h.ComputeLimitPercent, 100) / 100)
	})
	f.gauge("compute_used_ratio", "Fraction of the device used in the last second.", func(h H) *float64 {
		return scaled(h.ComputeUsedPercent, 100)
	})
	f.gauge("encoder_used_ratio", "Fraction of the video encoder used in the last second.", func(h H) *float64 {
		return scaled(h.EncoderPercent, 100)
	})
	f.counter("compute_seconds", "GPU time used.", func(h H) *float64 { return h.BusySeconds })
	f.counter("throttled_seconds", "Time for which kernel launches were throttled.", func(h H) *float64 {
		return number(h.HeldSeconds)
	})
	f.counter("refused_allocations", "CUDA out-of-memory errors returned to the tenant.", func(h H) *float64 {
		return number(h.Refusals)
	})
	f.counter("breaches", "Memory limit violations that the enforcer found.", func(h H) *float64 {
		return number(h.Breaches)
	})
	f.counter("kills", "Processes that the enforcer killed.", func(h H) *float64 { return number(h.Kills) })
	return f
}
