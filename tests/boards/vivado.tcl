# Runs a script for Vivado in tclsh: tclsh vivado.tcl SCRIPT [ARGUMENT...]
#
# Vivado's commands are stand-ins that check what can be known without it: that files exist, that
# cells and ports are made before they are named, that the core's pins are in its Verilog, and that
# each of its buses is connected once. AMD's own IP, pins and properties are taken on trust.

set project ""
set modules [dict create]
set cells [dict create]
set ports {}
set joined [dict create]
set constraints {}

proc option {name words} {lindex $words [expr {[lsearch -exact $words $name] + 1}]}
proc need {condition message} {if {![uplevel 1 [list expr $condition]]} {error $message}}
proc slurp {path} {
  set file [open $path]
  set text [read $file]
  close $file
  return $text
}
proc ports_of {module} {
  need {[dict exists $::modules $module]} "no module $module"
  regexp {(?s)^(.*?)\n\);} [dict get $::modules $module] -> header
  lmap {_ name} [regexp -all -inline {put +wire (?:\[\d+:0\] )?(\w+)} $header] {set name}
}
proc check_hierarchy {module} {
  need {[dict exists $::modules $module]} "no source has the module $module"
  foreach {_ used} [regexp -all -inline -line {^  (\w+) \w+ \($} [dict get $::modules $module]] {
    if {![info exists ::checked($used)]} {set ::checked($used) 1; check_hierarchy $used}
  }
}

proc create_project {args} {set ::project made; puts "part [option -part $args]"}
proc current_project {args} {return $::project}
proc add_files {args} {
  foreach path [lindex $args end] {
    if {$path eq "wrapper"} continue
    set text [slurp $path]
    if {[file extension $path] eq ".xdc"} {lappend ::constraints $path}
    if {[regexp -line {^module (\w+)} $text -> name]} {dict set ::modules $name $text}
  }
}
proc read_verilog {paths} {add_files $paths}
proc read_xdc {args} {add_files [lindex $args end]}
proc apply_constraints {} {foreach path $::constraints {source $path}}
proc synth_design {args} {
  check_hierarchy [option -top $args]
  set ::ports [ports_of [option -top $args]]
  apply_constraints
  puts "synthesised [option -top $args]"
}
proc get_ports {args} {need {[llength $args] > 1 || $args in $::ports} "no port $args"}

proc create_bd_cell {args} {
  set name [lindex $args end]
  need {![dict exists $::cells $name]} "$name is made twice"
  dict set ::cells $name {}
  if {[option -type $args] eq "module"} {
    check_hierarchy [option -reference $args]
    dict set ::cells $name [ports_of [option -reference $args]]
  }
}
proc create_bd_port {args} {lappend ::ports [lindex $args end]}
proc create_bd_intf_port {args} {
  set name [lindex $args end]
  lappend ::ports $name ${name}_clk_p ${name}_clk_n
}
proc get_bd_cells {name} {need {[dict exists $::cells $name]} "no cell $name"; return $name}
proc get_bd_ports {name} {get_ports $name; return $name}
proc get_bd_intf_ports {name} {get_bd_ports $name}
proc find_pin {path suffix} {
  lassign [split $path /] cell pin
  set known [dict get $::cells [get_bd_cells $cell]]
  need {$known eq "" || [lsearch -glob $known $pin$suffix] >= 0} "no pin $path"
  return $path
}
proc get_bd_pins {path} {find_pin $path ""}
proc get_bd_intf_pins {path} {find_pin $path _*valid}
proc claim {pin} {
  need {![dict exists $::joined $pin]} "$pin is connected twice"
  dict set ::joined $pin 1
}
proc connect_bd_net {driver load} {claim $load}
proc connect_bd_intf_net {a b} {claim $a; claim $b}
proc validate_bd_design {} {
  dict for {cell pins} $::cells {
    foreach pin $pins {
      regsub {_[a-z]+$} $pin "" bus
      need {[dict exists $::joined $cell/$bus]} "$cell/$bus is not connected"
    }
  }
  apply_constraints
  puts "hbm ports [llength [dict keys $::joined hbm/SAXI_*]]"
}
proc make_wrapper {args} {return wrapper}
proc launch_runs {args} {puts "launched"}
proc get_property {args} {return 100%}
foreach name {
  set_property update_compile_order create_bd_design get_bd_addr_spaces get_bd_addr_segs
  assign_bd_address save_bd_design get_files current_fileset current_design wait_on_run get_runs
  write_checkpoint report_utilization report_timing_summary create_clock set_false_path
  set_input_delay set_output_delay
} {proc $name {args} {}}

set argv [lassign $argv script]
source $script
