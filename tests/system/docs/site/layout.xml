<?xml version="1.0" encoding="UTF-8"?>
<!-- Each member is shown once, with its comment. The outline beside the page takes the place of a summary. -->
<doxygenlayout version="2.0">
  <navindex>
    <tab type="mainpage" title="Manual"/>
    <tab type="topics" title="Reference" intro="One page for each public header."/>
    <tab type="classlist" title="Classes" intro="The classes and structs of each namespace."/>
  </navindex>
  <class>
    <briefdescription visible="no"/>
    <includes/>
    <inheritancegraph/>
    <detaileddescription title="Description"/>
    <memberdecl>
      <publicmethods visible="no"/>
      <publicstaticmethods visible="no"/>
      <publicattributes visible="no"/>
      <protectedmethods visible="no"/>
    </memberdecl>
    <memberdef>
      <constructors title="Constructors"/>
      <functions title="Functions"/>
      <variables title="Fields"/>
    </memberdef>
  </class>
  <group>
    <briefdescription visible="no"/>
    <detaileddescription title="Description"/>
    <memberdecl>
      <nestedgroups title="Headers"/>
      <classes/>
      <typedefs visible="no"/>
      <enums visible="no"/>
      <functions visible="no"/>
      <variables visible="no"/>
    </memberdecl>
    <memberdef>
      <functions title="Functions"/>
      <typedefs title="Types"/>
      <enums title="Enumerations"/>
      <variables title="Constants"/>
    </memberdef>
  </group>
</doxygenlayout>
