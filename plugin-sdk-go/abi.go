package weir

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"
)

// The flags that open each answer, in version 1 of the plugin ABI.
const (
	flagError uint32 = 1 << iota
	flagKey
	flagNoKey
	flagVersion
	flagTombstone
	flagNotTombstone
	flagKeepVersions
	flagKeepUntil
	flagExpireAt
	flagSubject
	flagErasesSubject
	flagTimeline
	flagCrossCheck
)

// guest is an instance's state between calls.
type guest struct {
	constructor Constructor
	policy      Policy
	input       []byte
	reply       reply
}

var plugin guest

func (guest *guest) buffer(size uint32) []byte {
	if uint32(cap(guest.input)) < size {
		guest.input = make([]byte, size)
	}
	guest.input = guest.input[:size]
	guest.reply = guest.reply[:0]
	return guest.input
}

func (guest *guest) init() {
	if guest.constructor == nil {
		guest.reply.failure(errors.New("it has no policy; call weir.Register from an init function"))
		return
	}
	in := input(guest.input)
	config := append([]byte(nil), in.bytes()...)
	policy, err := recovering(func() (Policy, error) { return guest.constructor(config) })
	guest.policy = policy
	guest.reply.number(uint32(partsOf(policy)), err)
}

func (guest *guest) describe() {
	in := input(guest.input)
	topic := string(in.bytes())
	partition := in.u32()
	for range in.u32() {
		record := Record{Topic: topic, Partition: partition}
		record.Offset = in.i64()
		record.Timestamp = in.time()
		record.Key = in.bytes()
		record.Value = in.bytes()
		for range in.u32() {
			name := string(in.bytes())
			record.Headers = append(record.Headers, Header{name, in.bytes()})
		}
		if facts, err := describe(guest.policy, &record); err != nil {
			guest.reply.failure(err)
		} else {
			guest.reply.facts(&facts)
		}
	}
}

func (guest *guest) deleteSegment() {
	in := input(guest.input)
	segment := Segment{Groups: map[string]int64{}}
	segment.Topic = string(in.bytes())
	segment.Partition = in.u32()
	segment.Now = in.time()
	segment.BaseOffset = in.i64()
	segment.NextOffset = in.i64()
	segment.Bytes = in.i64()
	segment.MaxTimestamp = in.time()
	segment.ClosedAt = in.time()
	segment.PartitionBytes = in.i64()
	segment.PastRetention = in.u32() == 1
	for range in.u32() {
		group := string(in.bytes())
		segment.Groups[group] = in.i64()
	}
	goes, err := deleteSegment(guest.policy, &segment)
	if goes {
		guest.reply.number(1, err)
	} else {
		guest.reply.number(0, err)
	}
}

func partsOf(policy Policy) Parts {
	if policy, ok := policy.(PartsPolicy); ok {
		return policy.Reads()
	}
	return Key | Value | Headers
}

// describe refuses the facts that the broker would.
func describe(policy Policy, record *Record) (Facts, error) {
	facts, err := recovering(func() (Facts, error) { return policy.Describe(record) })
	switch {
	case err != nil:
	case facts.NoKey && facts.Key != nil:
		err = errors.New("both Key and NoKey are set")
	case facts.KeepVersions != nil && *facts.KeepVersions < 1:
		err = errors.New("KeepVersions must be 1 or more")
	case facts.KeepVersions != nil && *facts.KeepVersions > 1 && facts.CrossCheck != nil:
		err = errors.New("CrossCheck needs a KeepVersions of 1")
	case facts.ErasesSubject && facts.Subject == nil:
		err = errors.New("ErasesSubject needs a Subject")
	}
	return facts, err
}

func deleteSegment(policy Policy, segment *Segment) (bool, error) {
	if policy, ok := policy.(SegmentPolicy); ok {
		return recovering(func() (bool, error) { return policy.DeleteSegment(segment) })
	}
	return segment.PastRetention, nil
}

func recovering[T any](call func() (T, error)) (result T, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the plugin panicked: %v", cause)
		}
	}()
	return call()
}

// input is the rest of what the host has written, which follows the ABI.
type input []byte

func (in *input) take(size uint32) []byte {
	taken := (*in)[:size:size]
	*in = (*in)[size:]
	return taken
}

func (in *input) u32() uint32 {
	return binary.LittleEndian.Uint32(in.take(4))
}

func (in *input) i64() int64 {
	return int64(binary.LittleEndian.Uint64(in.take(8)))
}

func (in *input) time() time.Time {
	if millis := in.i64(); millis >= 0 {
		return time.UnixMilli(millis).UTC()
	}
	return time.Time{}
}

func (in *input) bytes() []byte {
	if size := in.u32(); int32(size) >= 0 {
		return in.take(size)
	}
	return nil
}

type reply []byte

func (out *reply) u32(number uint32) {
	*out = binary.LittleEndian.AppendUint32(*out, number)
}

func (out *reply) bytes(bytes []byte) {
	out.u32(uint32(len(bytes)))
	*out = append(*out, bytes...)
}

func (out *reply) failure(err error) {
	out.u32(flagError)
	out.bytes([]byte(err.Error()))
}

func (out *reply) number(number uint32, err error) {
	if err != nil {
		out.failure(err)
		return
	}
	out.u32(0)
	out.u32(number)
}

// facts writes the flags, and then the fields in the ABI's order.
func (out *reply) facts(facts *Facts) {
	start := len(*out)
	out.u32(0)
	var flags uint32
	flag := func(flag uint32, isSet bool) bool {
		if isSet {
			flags |= flag
		}
		return isSet
	}
	bytes := func(which uint32, bytes []byte) {
		if flag(which, bytes != nil) {
			out.bytes(bytes)
		}
	}
	number := func(which uint32, number *int64) {
		if flag(which, number != nil) {
			*out = binary.LittleEndian.AppendUint64(*out, uint64(*number))
		}
	}
	bytes(flagKey, facts.Key)
	flag(flagNoKey, facts.NoKey)
	number(flagVersion, facts.Version)
	flag(flagTombstone, facts.Tombstone != nil && *facts.Tombstone)
	flag(flagNotTombstone, facts.Tombstone != nil && !*facts.Tombstone)
	number(flagKeepVersions, facts.KeepVersions)
	number(flagKeepUntil, millis(facts.KeepUntil))
	number(flagExpireAt, millis(facts.ExpireAt))
	bytes(flagSubject, facts.Subject)
	flag(flagErasesSubject, facts.ErasesSubject)
	bytes(flagTimeline, facts.Timeline)
	number(flagCrossCheck, facts.CrossCheck)
	binary.LittleEndian.PutUint32((*out)[start:], flags)
}

// millis is nil for the zero time. A time after Forever would wrap around into the past.
func millis(at time.Time) *int64 {
	if at.IsZero() {
		return nil
	}
	if at.After(Forever) {
		at = Forever
	}
	count := at.UnixMilli()
	return &count
}
