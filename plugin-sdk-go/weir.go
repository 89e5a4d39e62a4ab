// Package weir is for writing a cleaning policy for the weir log broker.
//
// A policy states [Facts] about each [Record], and the broker decides what to remove. Implement [Policy], call
// [Register] from an init function, and build with `weir plugin build`. The same code runs natively, so plain
// `go test` tests it through a [Harness].
package weir

import (
	"math"
	"time"
)

// Policy is a cleaning policy. The broker makes and drops instances as it likes.
type Policy interface {
	// Describe states a record's facts, which must depend on the record and the config alone: the broker asks once
	// and remembers. An error or a panic leaves the record unjudged, and so kept.
	Describe(record *Record) (Facts, error)
}

// SegmentPolicy is a Policy that also decides on retention. Without it, Kafka's time and size rule decides.
type SegmentPolicy interface {
	// DeleteSegment says whether retention passes over the oldest closed segment. On an error the segment stays.
	DeleteSegment(segment *Segment) (bool, error)
}

// PartsPolicy is a Policy that reads only some parts of a record, which saves copying the others.
type PartsPolicy interface {
	Reads() Parts
}

// Constructor makes a Policy from its config table, which is a JSON object. An error stops all cleaning under it.
type Constructor func(config []byte) (Policy, error)

// Register names the plugin's policy. Call it from init, since the main function of a plugin never runs.
func Register(constructor Constructor) {
	plugin.constructor = constructor
}

// Parts is a set of a record's parts.
type Parts uint32

// The parts of a record.
const (
	Key Parts = 1 << iota
	Value
	Headers
)

// Record is one record. Its bytes last only until Describe returns, but Facts may point into them.
type Record struct {
	Topic     string
	Partition uint32
	Offset    int64
	// Timestamp is the zero time if the record has none.
	Timestamp time.Time
	// Key is nil if it is null. A part that the policy does not read is empty, unless it is null.
	Key []byte
	// Value is nil if it is null.
	Value   []byte
	Headers []Header
}

// Header is one of a record's headers. Its Value is nil if it is null.
type Header struct {
	Name  string
	Value []byte
}

// Header returns the value of the last header of this name, or nil.
func (record *Record) Header(name string) []byte {
	for i := len(record.Headers) - 1; i >= 0; i-- {
		if record.Headers[i].Name == name {
			return record.Headers[i].Value
		}
	}
	return nil
}

// Forever is a time that never comes.
var Forever = time.UnixMilli(math.MaxInt64)

// Facts is what a policy says about a record. The zero value gives Kafka's compaction.
type Facts struct {
	// Records of one partition with equal keys compete. If Key is nil, it is the record's own.
	Key []byte
	// NoKey makes it compete with nothing.
	NoKey bool
	// The higher Version wins, and on a tie the later. A record without one outranks all before it.
	Version *int64
	// Timeline is what counted the version. Where it changes between records of a key, the later one wins.
	Timeline []byte
	// CrossCheck is a second number that grows with the version. Where the two disagree, the later record wins.
	CrossCheck *int64
	// Tombstone says whether it deletes its key. If nil, it does if its value is null.
	Tombstone *bool
	// KeepVersions keeps it while it is among this many top records of its key. If nil, that is 1.
	KeepVersions *int64
	// KeepUntil, unless it is the zero time, keeps anything from removing it before then.
	KeepUntil time.Time
	// ExpireAt, unless it is the zero time, makes it dead from then, even if it is the newest.
	ExpireAt time.Time
	// Subject is whom or what it is about.
	Subject []byte
	// ErasesSubject kills the partition's earlier records of its subject, whatever their keys.
	ErasesSubject bool
}

// Segment is the oldest closed segment that retention has not passed.
type Segment struct {
	Topic      string
	Partition  uint32
	Now        time.Time
	BaseOffset int64
	NextOffset int64
	Bytes      int64
	// MaxTimestamp is the zero time if no record had one.
	MaxTimestamp time.Time
	ClosedAt     time.Time
	// PartitionBytes is the size of this segment and all later ones.
	PartitionBytes int64
	// PastRetention says whether retention.ms or retention.bytes would delete it.
	PastRetention bool
	// Groups has each consumer group's committed offset in this partition.
	Groups map[string]int64
}
