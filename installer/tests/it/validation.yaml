# Schemas, and values on both sides of each. The API server gives the answers. The first value must be valid.
kind: List
items:
  # Types and bounds
  - {schema: {type: integer, minimum: 1, maximum: 5, exclusiveMaximum: true}, values: [1, 0, 5, 4, 1.5, "1", true, null]}
  - {schema: {type: integer, format: int64}, values: [9223372036854775807, 1.0e+30]}
  - {schema: {type: integer, format: int32}, values: [2147483647, -2147483648, "1"]}
  - {schema: {type: number, minimum: 1.5, maximum: 2.5}, values: [1, 1.4, 1.5, 2, 2.6, 3]}
  - {schema: {type: number, multipleOf: 0.1}, values: [0.3, 0.35, 2]}
  - {schema: {type: integer, multipleOf: 3}, values: [6, 7, 0, -3]}
  - {schema: {type: boolean}, values: [false, "false", 0]}
  - {schema: {x-kubernetes-int-or-string: true, pattern: "^[0-9]+%$"}, values: [1, "1%", "1", 1.5, true, {}]}
  - {schema: {type: string, minLength: 2, maxLength: 3}, values: [a, äöü, abcd, 12]}
  - {schema: {type: string, enum: [a, b]}, values: [a, c, ""]}
  - {schema: {type: string, nullable: true, enum: [a]}, values: [a, null]}
  - {schema: {type: string, nullable: true, minLength: 1}, values: [null, ""]}
  - {schema: {type: array, minItems: 1, maxItems: 2, items: {type: string}}, values: [[], [a], [a, b, c], [null], [1], a]}
  - schema: {type: object, minProperties: 1, maxProperties: 1, additionalProperties: {type: integer}}
    values: [{}, {a: 1}, {a: 1, b: 2}, {a: x}, {a: null}, []]
  - schema:
      type: object
      properties: {a: {type: string}, b: {type: string}, c: {type: string}}
      oneOf: [{required: [a]}, {required: [b]}]
      not: {required: [c]}
    values: [{a: x}, {}, {a: x, b: x}, {a: x, c: x}, {a: x, b: null}]
  - schema: {type: string, anyOf: [{pattern: ^a}, {format: ipv4}], allOf: [{maxLength: 7}]}
    values: [a, b, 1.2.3.4, 1.2.3.44]

  # Pruning and defaults
  - schema:
      type: object
      required: [a]
      properties:
        a: {type: string, default: x}
        b: {type: object, default: {}, properties: {c: {type: integer, default: 1}}}
        d: {type: array, items: {type: string, default: e}}
        f: {type: string, nullable: true, default: g}
    values: [{}, {a: null, b: {c: 2, z: 1}, d: [null], f: null, z: {}}]
  - schema: {type: object, x-kubernetes-preserve-unknown-fields: true, properties: {a: {type: object}}}
    values: [{a: {z: 1}, b: {z: null}}]
  - schema: {type: array, x-kubernetes-preserve-unknown-fields: true, items: {type: object, properties: {a: {type: object}}}}
    values: [[{a: {z: 1}, b: 1}]]
  - {schema: {type: object, additionalProperties: true}, values: [{a: 1, b: {z: 1}, c: [{z: 1}], d: null}]}
  - {schema: {type: object, additionalProperties: false}, values: [{}, {a: 1}]}

  # Lists and embedded resources
  - {schema: {type: array, x-kubernetes-list-type: set, items: {type: string}}, values: [[a, b], [a, b, a]]}
  - schema:
      type: array
      x-kubernetes-list-type: map
      x-kubernetes-list-map-keys: [port, protocol]
      items: {type: object, required: [port], properties: {port: {type: integer}, protocol: {type: string, default: TCP}}}
    values: [[{port: 1}, {port: 1, protocol: UDP}], [{port: 1}, {port: 1, protocol: TCP}], [{}]]
  - schema: {type: object, x-kubernetes-embedded-resource: true, properties: {spec: {type: string}}}
    values:
      - {apiVersion: v1, kind: Pod, spec: a, z: 1}
      - {kind: Pod}
      - {apiVersion: a/b/c, kind: Pod}
      - {apiVersion: v1, kind: 1Pod}
      - {apiVersion: v1, kind: Pod, metadata: {name: "A:b", z: 1, labels: {a.b/c: D_e}}}
      - {apiVersion: v1, kind: Pod, metadata: {name: a/b}}
      - {apiVersion: v1, kind: Pod, metadata: {namespace: A}}
      - {apiVersion: v1, kind: Pod, metadata: {labels: {a: b c}}}
      - {apiVersion: v1, kind: Pod, metadata: {annotations: {a b: c}}}

  # Go's patterns
  - {schema: {type: string, pattern: '^\d\w\s\S$'}, values: ["1a b", "١a b", "1ä b", "1a\u00a0b", "1a\vb"]}
  - {schema: {type: string, pattern: '^[\w-.[&&~~]+$'}, values: ["a-.[&~", "a]", ä]}
  - {schema: {type: string, pattern: '^[]a-c-]+[^\W\d][[:upper:]]$'}, values: ["]b-xA", "]b-1A", dxA, axÄ]}
  - {schema: {type: string, pattern: '^{a}\<b\>c{,2}d{2}$'}, values: ["{a}<b>c{,2}dd", "{a}<b>ccdd"]}
  - {schema: {type: string, pattern: '^\Qa.*\E\101\x42\x{43}\/$'}, values: ["a.*ABC/", aaABC/]}
  - {schema: {type: string, pattern: '(?i)^(?P<n>a)\b.\p{^Greek}\pL$'}, values: [Aäbλ, abbb, a.λb, "a.bb\n"]}

  # Formats
  - {schema: {type: string, format: unheard-of}, values: [a]}
  - {schema: {type: string, format: bsonobjectid}, values: [507f1f77bcf86cd799439011, 507f]}
  - {schema: {type: string, format: byte}, values: [YQ==, YR==, YQ, "", a-b_]}
  - {schema: {type: string, format: cidr}, values: [10.0.0.1/8, 010.0.0.0/08, 10.0.0.0/33, "::/128", 10.0.0.0]}
  - {schema: {type: string, format: creditcard}, values: [4111-1111-1111-1111, "4111111111111112", "378282246310005", "0"]}
  - {schema: {type: string, format: date}, values: ["2024-02-29", "2023-02-29", "2024-2-1", "20240201"]}
  - schema: {type: string, format: date-time}
    values: ["2024-01-01t00:00:00.5z", "2024-01-01T00:00:00+25:00", "2024-01-01T00:00:00", "2024-01-01T23:59:60Z", ""]
  - {schema: {type: string, format: duration}, values: [1h30m, "0", -.5s, 3 days, P1D, "1", 1 year, ""]}
  - schema: {type: string, format: email}
    values: [a@b, A B <a.b@c.d>, '"a b"@c', a, a..b@c, a@b c, "a@b (c)", ä@ö, ""]
  - {schema: {type: string, format: hexcolor}, values: ["#fff", A0A0A0, "#ffff"]}
  - {schema: {type: string, format: hostname}, values: [a, a-b, ab-c, ab-c.de, a.b, ä.com, 1.2.3.4, a.com., -a, ""]}
  - {schema: {type: string, format: ipv4}, values: [1.2.3.4, 01.002.3.00, 1.2.3, 256.1.1.1, "::ffff:1.2.3.4", "::1"]}
  - {schema: {type: string, format: ipv6}, values: ["::1", "::ffff:1.2.3.4", 1.2.3.4, "fe80::1%eth0", "1::2::3"]}
  - {schema: {type: string, format: isbn}, values: ["0321751043", 978-0321751041, 080442957X, "0321751044"]}
  - {schema: {type: string, format: isbn13}, values: ["0321751043", "9780321751041", "9780321751042"]}
  - {schema: {type: string, format: mac}, values: ["00:1a:2B:3c:4d:5e", 001a.2b3c.4d5e, "00:1a:2b:3c:4d", "00-1a:2b:3c:4d:5e"]}
  - {schema: {type: string, format: rgbcolor}, values: ["rgb(0, 10,255 )", "rgb(0,0,256)", "rgb(01,0,0)"]}
  - {schema: {type: string, format: ssn}, values: [111-11-1111, "111111111"]}
  - schema: {type: string, format: uri}
    values: ["https://u:p@a.b:1/c d?%", /a, "mailto:a", a/b, "", "http://a b", "http://a:b", "http://[::1]:1", /%zz, "http://a#b"]
  - {schema: {type: string, format: uuid}, values: [A0EEBC999C0B1EF8BB6D6BB9BD380A11, a0eebc99]}
  - {schema: {type: string, format: uuid4}, values: [a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11, a0eebc99-9c0b-4ef8-cb6d-6bb9bd380a11]}

  # CEL
  - schema:
      type: object
      properties:
        namespace: {type: string}
        a-b.c/d__e: {type: string}
        none: {type: string, nullable: true}
      x-kubernetes-validations:
        - rule: self.__namespace__ == self.a__dash__b__dot__c__slash__d__underscores__e && !has(self.none)
        - rule: self.?__namespace__.orValue('') != 'no'
    values:
      - {namespace: a, a-b.c/d__e: a, none: null}
      - {namespace: a, a-b.c/d__e: b}
      - {namespace: a, a-b.c/d__e: a, none: a}
      - {namespace: "no", a-b.c/d__e: "no"}
      - {}
  - {schema: {type: number, x-kubernetes-validations: [{rule: self / 2.0 > 1.2 && self < 4}]}, values: [3, 2, 2.5, 4]}
  - {schema: {type: integer, x-kubernetes-validations: [{rule: 7 / self == 3}]}, values: [2, 3, 0]}
  - schema:
      x-kubernetes-int-or-string: true
      x-kubernetes-validations: [{rule: "type(self) == string ? self.endsWith('%') : self > 0"}]
    values: [1, 0, 1%, "1"]
  - {schema: {type: string, nullable: true, x-kubernetes-validations: [{rule: size(self) == 2}]}, values: [null, äö, ä]}
  - {schema: {type: string, format: byte, x-kubernetes-validations: [{rule: self == b'a'}]}, values: [YQ==, Yg==]}
  - {schema: {type: string, format: duration, x-kubernetes-validations: [{rule: self.getHours() >= 24}]}, values: [1d, 23h]}
  - schema: {type: string, maxLength: 9, x-kubernetes-validations: [{rule: duration(self) >= duration('1m30s')}]}
    values: [1.5m, 89s, 1d, -2m]
  - schema:
      type: object
      properties: {from: {type: string, format: date}, to: {type: string, format: date-time}}
      x-kubernetes-validations: [{rule: "self.to - self.from > duration('1h') && self.to < timestamp('2030-01-01T00:00:00Z')"}]
    values:
      - {from: "2024-01-01", to: "2024-01-01T02:00:00Z"}
      - {from: "2024-01-01", to: "2024-01-01T02:00:00+01:00"}
      - {from: "2024-01-01", to: "2031-01-01T02:00:00Z"}
  - schema:
      type: string
      maxLength: 30
      x-kubernetes-validations:
        - rule: "isURL(self) && url(self).getScheme() in ['', 'https'] && url(self).getHostname() != 'a' && url(self).getPort() != '1'"
    values: ["HTTPS://b", /a, "http://b", "https://a:2", "https://[::1]:1", "https://[::1]", b]
  - schema: {type: string, maxLength: 20, x-kubernetes-validations: [{rule: isCIDR(self) || isIP(self) && ip(self).family() == 4}]}
    values: [1.2.3.4, 01.2.3.4, "::1", "::/0", 1.2.3.4/33, "::ffff:1.2.3.4"]
  - schema:
      type: string
      maxLength: 20
      x-kubernetes-validations: [{rule: "isQuantity(self) && quantity(self).isGreaterThan(quantity('1Ki'))"}]
    values: [1.1k, "1024", 2e3, 1024001m, -1Gi, 1KB, ""]
  - schema:
      type: string
      maxLength: 20
      x-kubernetes-validations:
        - rule: self.matches(r'^\w+[-.]') && self.find('[0-9]+') != '13'
        - rule: self.lowerAscii().replace('.', '-').split('-')[1].substring(1) != 'x'
    values: [a-bc, ä-bc, a-13, a.BX, a-]
  - schema:
      type: array
      maxItems: 5
      items: {type: integer}
      x-kubernetes-validations:
        - rule: self.isSorted() && self.sum() < 20 && self.min() > 0 && self.max() < 12 && self.indexOf(7) < 1
        - rule: "!sets.intersects(self, [4]) && sets.contains(self + [1], [1])"
    values: [[1, 2], [2, 1], [10, 11], [0], [12], [1, 7], [4], []]
  - schema:
      type: array
      maxItems: 5
      items: {type: object, properties: {name: {type: string, maxLength: 5}, main: {type: boolean}}}
      x-kubernetes-validations:
        - rule: self.all(a, self.exists_one(b, a.name == b.name))
        - rule: self.filter(a, has(a.main) && a.main).map(a, a.name).size() <= 1 && self.exists(a, a.main)
    values:
      - [{name: a}, {name: b, main: true}]
      - [{name: a}, {name: a, main: true}]
      - [{name: a, main: true}, {name: b, main: true}]
      - [{name: a}]
  - schema:
      type: object
      maxProperties: 5
      additionalProperties: {type: string, maxLength: 5}
      x-kubernetes-validations: [{rule: "'a.b' in self && self.all(key, self[key] != '')"}]
    values: [{a.b: c}, {a.b: ""}, {c: d}]
