# Tells a local Ray's head that it is on no cloud, so that it does not ask their metadata addresses.
provider: {type: local}
