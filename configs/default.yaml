# The settings that measured best. They are the defaults that docs/settings.md lists, so this
# preset changes nothing. A file of your own needs only the keys that it changes, for example:
#
# mask:
#   server_name: true
# ensemble:
#   options:
#     trees: {rounds: 100}
