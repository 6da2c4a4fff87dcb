"""The service's history: a row for each decided run, for `report` and the page.

It is only a copy of the bus, without the measurements, so it is made anew whenever it is damaged,
has another format, or comes from other topics. `index` has its tables, `intake` fills them,
`keeping` holds the service's file level with the bus, and `questions` reads them.
"""
