// The plug-in's buffers reserve twice their size in addresses, beside the mapping of the model's file. That is free,
// except in the cases that this finds.
#pragma once

/// Why addresses that are reserved and never used could cost this process its start; null if they cannot.
__attribute__((visibility("hidden"))) const char* why_addresses_are_scarce(void);
