// The JSON that the server sends. The Go types of the same names document each field.

/**
 * @typedef {object} View
 * @property {string} title
 * @property {boolean} cluster
 * @property {string} time
 * @property {Device[]} devices
 * @property {Row[]} tenants
 * @property {Totals} [totals]
 * @property {Gang[]} [queue]
 * @property {Quotas} [quotas]
 * @property {string[]} [notes]
 * @property {Point[]} [history]
 */

/**
 * @typedef {object} Totals
 * @property {number} unhealthy
 * @property {number} cordoned
 * @property {number} offline
 * @property {number} active
 * @property {number} unnamed
 * @property {number} [cost_per_hour]
 * @property {number} unknown_cost
 * @property {{limit_bytes: number, used_bytes: number}} [swap_memory]
 */

/**
 * @typedef {object} Device
 * @property {string} id
 * @property {string} label
 * @property {string} model
 * @property {string} [uuid]
 * @property {string} [node]
 * @property {number} [count]
 * @property {string} [problem]
 * @property {string} [unhealthy]
 * @property {string} [cordon]
 * @property {string} [offline]
 * @property {number} shares
 * @property {number} free
 * @property {number} stranded
 * @property {number} compute_percent
 * @property {number} [busy_percent]
 * @property {number} memory_bytes
 * @property {number} free_memory_bytes
 * @property {number} [memory_used_bytes]
 * @property {number} [temperature_celsius]
 * @property {number} [power_watts]
 * @property {boolean} [time_sliced]
 * @property {string} [sampled]
 * @property {SwapRegion} [swap]
 * @property {Point[]} [history]
 */

/**
 * @typedef {object} SwapRegion
 * @property {number} shares
 * @property {number} free
 * @property {number} size_bytes
 * @property {number} granted_bytes
 * @property {boolean} measured
 * @property {number} resident_bytes
 * @property {number} swapped_bytes
 * @property {number} swapping_percent
 * @property {boolean} [thrashing]
 */

/**
 * @typedef {object} Swap
 * @property {number} shares
 * @property {number} [factor]
 * @property {boolean} [exceeds_region]
 * @property {string} [state]
 * @property {number} swap_ins
 * @property {number} swap_outs
 * @property {number} wait_seconds
 * @property {number} guaranteed_bytes
 * @property {number} resident_bytes
 * @property {number} swapped_bytes
 * @property {number} unswappable_bytes
 */

/**
 * @typedef {object} Row
 * @property {string} id
 * @property {string} name
 * @property {string[]} device_ids
 * @property {string[]} [uuids]
 * @property {number} color
 * @property {boolean} [aggregate]
 * @property {number} [members]
 * @property {string} [grant]
 * @property {string} [allocation]
 * @property {string} [group]
 * @property {string} [container]
 * @property {number} [pid]
 * @property {string} [user]
 * @property {string} [started]
 * @property {string} [ended]
 * @property {string} [end_reason]
 * @property {number} shares
 * @property {number} [share_bytes]
 * @property {number} memory_limit_bytes
 * @property {number} [memory_used_bytes]
 * @property {number} [peak_memory_bytes]
 * @property {number} compute_request_percent
 * @property {number} [compute_limit_percent]
 * @property {number} [compute_used_percent]
 * @property {number} [peak_compute_percent]
 * @property {number} [throttled_seconds]
 * @property {boolean} [whole]
 * @property {boolean} [sliced]
 * @property {number} [needed_memory_bytes]
 * @property {number} [oom_errors]
 * @property {number} [violations]
 * @property {number} [kills]
 * @property {TenantEvent[]} [events]
 * @property {number} [share_hours]
 * @property {number} [cost]
 * @property {number} [cost_per_hour]
 * @property {number} [recommended_shares]
 * @property {number} [recommended_bytes]
 * @property {string} [recommendation]
 * @property {boolean} [exceeds_device]
 * @property {Swap} [swap]
 * @property {string[]} [warnings]
 * @property {{kind: string, level: Level}[]} [conditions]
 * @property {{qos?: string, requested?: string, enforcer?: string}} [details]
 */

/** @typedef {"critical" | "warning" | "notice"} Level */
/** @typedef {{time: string, kind: string, count: number, limit_bytes: number, used_bytes?: number}} TenantEvent */
/** @typedef {{job: string, phase: string, members: number, priority: number, reason: string}} Gang */

/** @typedef {{teams: Team[], waiting: WaitingJob[], omitted?: number, warnings?: string[]}} Quotas */

/**
 * Amounts are in GPUs.
 * @typedef {object} Team
 * @property {string} namespace
 * @property {string} [model]
 * @property {number} guaranteed
 * @property {number} [limit]
 * @property {number} weight
 * @property {number} used
 * @property {number} borrowed
 * @property {number} fair_share
 * @property {number} waiting_gpus
 * @property {number} waiting_jobs
 */

/**
 * @typedef {object} WaitingJob
 * @property {string} job
 * @property {string} [group]
 * @property {number} priority
 * @property {string} since
 * @property {number} allocations
 * @property {string} reason
 */

/**
 * @typedef {object} Point
 * @property {number} time
 * @property {number} requested
 * @property {number} [used]
 * @property {number} [limit]
 * @property {number} [memory_used_mib]
 * @property {number} [memory_limit_mib]
 * @property {number} [swapped_mib]
 */

/**
 * What every part of the page is drawn from.
 * @typedef {object} Page
 * @property {View} view
 * @property {import("./route.js").Route} route
 * @property {Transient} transient
 * @property {(changes: Partial<Transient>) => void} update changes the transient state, and redraws
 * @property {(query: string) => void} search
 */

/**
 * The state that is not worth a link. The cursor is a time in the plots.
 * @typedef {{cursor: number | null, allRows: boolean, allDevices: boolean}} Transient
 */

export {};
