from passmgr.options.fields import fields_of as fields_of, write_value as write_value
