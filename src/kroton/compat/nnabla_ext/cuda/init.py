"""The devices of a GPU context."""

from . import clear_memory_cache, device_synchronize, get_device_count, get_devices
