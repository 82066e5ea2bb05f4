package project

// Schema is the part of JSON Schema that describes the file.
type Schema struct {
	Dialect     string             `json:"$schema,omitempty"`
	Ref         string             `json:"$ref,omitempty"`
	Title       string             `json:"title,omitempty"`
	Description string             `json:"description,omitempty"`
	Type        []string           `json:"type,omitempty"`
	Const       int                `json:"const,omitempty"`
	Pattern     string             `json:"pattern,omitempty"`
	Items       *Schema            `json:"items,omitempty"`
	Required    []string           `json:"required,omitempty"`
	AnyOf       []Schema           `json:"anyOf,omitempty"`
	Least       int                `json:"minProperties,omitempty"`
	Properties  map[string]*Schema `json:"properties,omitempty"`
	Patterns    map[string]*Schema `json:"patternProperties,omitempty"`
	Others      *bool              `json:"additionalProperties,omitempty"`
	Definitions map[string]*Schema `json:"definitions,omitempty"`
}

// NewSchema describes a file with those keys, in the draft that editors know best.
func NewSchema(keys []Key) *Schema {
	object := func(description string) *Schema {
		return &Schema{Description: description, Type: []string{"object"}, Properties: map[string]*Schema{}, Others: new(false)}
	}
	top, pools, pool := object("the pools of a repository, and their settings"), object("one image for each name, which is the role of its configs"), object("")
	top.Dialect, top.Title, top.Required = "http://json-schema.org/draft-07/schema#", FileName, []string{"version", "pools"}
	top.Properties["version"], top.Properties["pools"] = &Schema{Description: "the version of this format", Const: 1}, pools
	top.Definitions = map[string]*Schema{}
	pools.Least, pools.Patterns = 1, map[string]*Schema{poolName: pool}
	pool.AnyOf = []Schema{{Required: []string{Paths}}, {Required: []string{Kustomize}}}
	for _, key := range keys {
		value := &Schema{Description: key.Description, Type: []string{"string"}}
		if key.Type == Bool {
			value.Type = []string{"boolean"}
		} else if key.List {
			value.Type, value.Items = []string{"array", "string"}, &Schema{Type: []string{"string"}}
		}
		if pool.Properties[key.Name] = value; !key.PoolOnly {
			ref := &Schema{Ref: "#/definitions/" + key.Name}
			top.Definitions[key.Name], top.Properties[key.Name], pool.Properties[key.Name] = value, ref, ref
		}
	}
	return top
}
