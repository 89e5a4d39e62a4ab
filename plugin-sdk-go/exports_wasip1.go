package weir

import "unsafe"

//go:wasmexport weir_abi_v1
func abiVersion() {}

//go:wasmexport weir_buffer
func exportedBuffer(size uint32) unsafe.Pointer {
	// The host writes the next input here.
	return unsafe.Pointer(unsafe.SliceData(plugin.buffer(size)))
}

//go:wasmexport weir_init
func exportedInit(uint32) uint64 {
	plugin.init()
	return replyLocation()
}

//go:wasmexport weir_describe
func exportedDescribe(uint32) uint64 {
	plugin.describe()
	return replyLocation()
}

//go:wasmexport weir_delete_segment
func exportedDeleteSegment(uint32) uint64 {
	plugin.deleteSegment()
	return replyLocation()
}

// replyLocation is for the host, which reads the reply in place. Go never moves what is on its heap.
func replyLocation() uint64 {
	return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(plugin.reply))))<<32 | uint64(len(plugin.reply))
}
