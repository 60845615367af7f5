// The emulator as a device for <attn/runtime.h>. Link with libattn-emu.
#ifndef ATTN_EMULATOR_DEVICE_H
#define ATTN_EMULATOR_DEVICE_H

#include <attn/device.h>
#include <attn/emulator.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

// options may be NULL. One thread at a time may use the device. Its launches end before they
// return, and ignore the stream.
AttnDevice *attn_emu_open_device(const AttnEmuOptions *options, AttnError *error);
// The emulator inside a device that attn_emu_open_device made. The device owns it.
AttnEmu *attn_emu_of_device(AttnDevice *device);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
