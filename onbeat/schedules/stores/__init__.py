"""The places that keep schedules. Their protocol is `onbeat.schedules.store`."""
