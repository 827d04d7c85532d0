"""The device-independent compiler: passes, lowering, the memory plan and the back-end interface."""
